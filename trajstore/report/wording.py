"""Formats numbers and settings for display, in the same way for the terminal and the HTML page."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from trajstore.export.text_formats import as_text, strict_json
from trajstore.text.phrases import few_and_more, plural

UNKNOWN = "n/a"
_NEEDS_QUOTES = re.compile(r"|true|false|null|NaN|-?Infinity|[-+.\d][-+.\deE]*|[\s\"\[{].*|.*\s", re.DOTALL)


def number(value: float | None, digits: int = 6) -> str:
    if value is None:
        return UNKNOWN
    if not math.isfinite(value):
        return as_text(value)
    if 1e5 <= abs(value) < 1e15:
        decimals = max(digits - len(f"{abs(value):.0f}"), 0)
        return f"{value:,.{decimals}f}"
    return f"{value + 0:.{digits}g}"


def telling(values: Iterable[float | None]) -> Callable[[float | None], str]:
    """Like `number`, with more digits for those of these values that would otherwise look alike.

    Values that differ only by rounding noise still look alike.
    """
    known = sorted({float(f"{value:.15g}") for value in values if value is not None and math.isfinite(value)})
    texts = {}
    for place, own in enumerate(known):
        near = [other for other in known[max(place - 1, 0) : place + 2] if other != own]
        enough = (n for n in range(6, 15) if all(number(own, n) != number(other, n) for other in near))
        texts[own] = number(own, next(enough, 15))
    return lambda value: UNKNOWN if value is None else texts.get(float(f"{value:.15g}")) or number(value)


def interval(row: Mapping[str, Any]) -> str:
    ends = [row["ci_low"], row["ci_high"]]
    return UNKNOWN if row["ci_low"] is None else " to ".join(map(telling(ends), ends))


def members(names: Sequence[str], most: int = 8) -> str:
    return f"{len(names):,}: {few_and_more(names, most)}"


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return number(seconds)
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return " ".join(f"{count:,}{unit}" for count, unit in parts if count)


def fixed(value: float | None, pattern: str = "{:,.2f}") -> str:
    return UNKNOWN if value is None else pattern.format(value)


def money(usd: float | None) -> str:
    return fixed(usd, "${:,.2f}")


def setting(value: Any) -> str:
    """Format a parameter's value. A string is quoted only if it could be misread, as "8" could for the number 8."""
    return value if isinstance(value, str) and not _NEEDS_QUOTES.fullmatch(value) else strict_json(value)


def settings(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={setting(value)}" for name, value in values.items()) or "{}"


def metric_name(run: Mapping[str, Any]) -> str:
    """The name of the metric that a run is ranked by. For the reward, this is the name of the first objective."""
    return str(run["objectives"][0]["name"] if run["metric"] == "reward" and run["objectives"] else run["metric"])


def labels(subject: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The tags, the note and what is retracted of a run or an experiment, with their labels."""
    tags = ", ".join(f"{name}={shortened(as_text(value), 60)}" for name, value in subject["tags"].items())
    withdrawn = subject.get("retracted_runs") and members(subject["retracted_runs"])
    found = {"Tags": shortened(tags, 600), "Note": subject["note"], "Retracted": withdrawn}
    if episodes := subject.get("retracted_episodes"):
        found["Left out"] = plural(episodes, "retracted episode")
    return [(label, text) for label, text in found.items() if text]


def retracted_rollouts(buffer: Mapping[str, Any]) -> str:
    sent = f", of which {buffer['retracted_served']:,} had been served" if buffer["retracted_served"] else ""
    return plural(buffer["retracted_rollouts"], "retracted rollout") + sent


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def cause(error: str | None) -> str:
    """One line of an error: the last of a traceback, and otherwise the first."""
    if error is None:
        return "no error was recorded"
    lines = error.strip().splitlines() or [""]
    return shortened(lines[-1 if "Traceback" in error or 'File "' in error else 0].strip(), 200)


def counts(run: Mapping[str, Any]) -> str:
    """A run's trial counts as text. Ok, failed, rejected and cached are always shown, the others only if nonzero."""
    always = {"ok": "ok", "failed": "failed", "rejected": "rejected", "cached": "cached"}
    rare = {
        "running": "running",
        "pruned": "pruned",
        "retracted": "retracted",
        "left_out": f"left out for a NaN or missing {run['metric']}",
        "excluded": "outside the conditions",
    }
    found = run["counts"]
    return ", ".join(f"{found[key]:,} {text}" for key, text in (always | rare).items() if key in always or found[key])


def savings(run: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The known figures of a run's savings, with their labels."""
    found = run["savings"]
    lines = []
    if found["observed_runtime_sec"] is not None:
        average = duration(found["avg_step_runtime_sec"])
        lines.append(("Runtime", f"{duration(found['observed_runtime_sec'])} observed, {average} a trial"))
    if found["efficiency_ratio"] is not None:
        tried = f"{run['trials'] - run['counts']['rejected']:,} / {found['space_size']:,.0f} steps"
        lines.append(("Efficiency", f"~{found['efficiency_ratio']:,.1f}x ({tried})"))
    if found["saved_time_sec"] is not None:
        lines.append(("Search saved", _saved(found, "saved")))
    if found["cache_hits"]:
        jobs = plural(found["cache_hits"], "job")
        lines.append(("Cache saved", ", ".join(filter(None, [jobs, _saved(found, "cache_saved")]))))
    if found["usd_per_hour"] is not None and found["gpus_per_node"] is not None:
        lines.append(("GPU price", f"{money(found['usd_per_hour'])} an hour for {found['gpu']}"))
    return lines


def _saved(found: Mapping[str, Any], prefix: str) -> str:
    seconds, hours, usd = (found[f"{prefix}_{unit}"] for unit in ("time_sec", "gpu_hours", "usd"))
    parts = [(seconds, duration(seconds)), (hours, f"{fixed(hours)} GPU-hours"), (usd, money(usd))]
    return ", ".join(text for value, text in parts if value is not None)


def parameter(row: Mapping[str, Any]) -> str:
    return str(row["parameter"]) + (" (env)" if row["part"] == "env_params" else "")


def levels_of(run: Mapping[str, Any], row: Mapping[str, Any]) -> list[Any]:
    """The effects that belong to one row of a run's importance."""
    return [level for level in run["effects"] if (level["part"], level["parameter"]) == (row["part"], row["parameter"])]
