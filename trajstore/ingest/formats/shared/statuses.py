"""What a row's own columns say of how its trial ended, in the words of trackers, schedulers and people."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from trajstore import credentials
from trajstore.text.lines import printable
from trajstore.text.numbers import MISSING
from trajstore.text.text_cells import NUMBER, words

_OWNER = "(?:(?:run|job|trial|task|exit|final|slurm|info|attributes|execution|train|training) )?"
_COLUMNS = {
    "status": re.compile(f"{_OWNER}(?:status|state)"),
    "error": re.compile(
        f"{_OWNER}(?:error|err|exception|traceback|failure|fail)(?: (?:message|msg|reason|text|type))?"
    ),
    "flag": re.compile("(?:is |has )?(?:failed|crashed|errored|oom|timed out)"),
    "code": re.compile(f"{_OWNER}(?:exit|return) ?code"),
}
# The first that fits decides. An interrupted trial says nothing about its settings, so its failure is never reused.
_WORDS = {
    "ok": "^(?:no|without|0) (?:errors?|failures?)$",
    "interrupted": "killed|cancell?ed|cancell?ing|aborted|interrupted|preempted|node fail|boot fail|revoked|deadline|"
    "lost|abandoned|incomplete|unfinished|partial|dnf|deleted|not (?:yet )?(?:finish|complete|done)\\w*",
    "failed": r"fail\w*|\w*error|errors|errored|err|\w*exception|crash\w*|oom|out of me\w*|time ?out|timed out|"
    "diverged|segfault|invalid|broken|died|dead|unsuccessful|bad|nok|not (?:ok|success\\w*)",
    "pruned": "pruned|^stopped$",
    "rejected": "rejected|infeasible|skipped",
    "running": "running|pending|scheduled|queued|waiting|paused|suspended|requeued|submitted|started|starting|"
    "in progress|completing|configuring|preempting|todo|not run",
    # Ray calls a trial that ran to its end terminated.
    "finished": "ok|finished|completed?|done|success|successful|succeeded|"
    "pass(?:ed)?|terminated|converged|early stop\\w*",
}
_PATTERNS = {kind: re.compile(rf"\b(?:{pattern})\b") for kind, pattern in _WORDS.items()}
_NO_ERROR = re.compile("|none|null|nil|nan|no|false|ok|success|no errors?")
_MEASURES_OF_ERROR = re.compile("r?mse|mae|mape|l[12]|abs|absolute|rel|relative|squared|huber|raise|ignore")
_BARE_FAILURES = ("fail", "failed", "failure", "error", "errored")


class Outcome(NamedTuple):
    """`columns` are those that told of it. One that is not `final` is never served, even where failures are reused."""

    status: str = "ok"
    error: str | None = None
    final: bool = True
    columns: Collection[str] = ()


_UNTOLD = Outcome()


@lru_cache(4096)
def _role(name: object) -> str | None:
    spaced = words(name) if isinstance(name, str) else ""
    return next((role for role, pattern in _COLUMNS.items() if pattern.fullmatch(spaced)), None)


@lru_cache(256)
def _kind(cell: str) -> str | None:
    spaced = words(cell[:200])
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(spaced)), None)


def outcome(row: Mapping[str, Any], ignored: Collection[str | None] = ()) -> Outcome:
    """A value that is not understood tells nothing: a `state` may be Texas, and an `error` may be 0.03."""
    told = [(name, role, row[name]) for name in row if (role := _role(name)) and name not in ignored]
    if not told:
        return _UNTOLD
    columns, kinds, messages, causes = [], [], [], []
    for name, role, value in told:
        if role == "status" and isinstance(value, str) and (kind := _kind(value)):
            kinds.append(kind)
            causes += [value] if kind in ("failed", "interrupted") and words(value) not in _BARE_FAILURES else []
        elif role in ("error", "flag") and (isinstance(value, bool) or (role == "flag" and value in (0, 1))):
            kinds += ["failed"] * bool(value)
        elif role == "error" and isinstance(value, dict | str) and not _is_measure(value):
            messages += [_message(value)] if _is_error(value) else []
        elif role == "code" and (code := re.fullmatch(r"(-?\d+)(?:\.0|:(\d+))?", str(value))):
            if (code[1] + (code[2] or "")).strip("0"):
                kinds.append("failed")
                causes.append(f"exit code {value}")
        elif value is not None and value == value:  # pandas writes NaN for no value.
            continue
        columns.append(name)
    # An error alone is a failure, but beside a status that says the trial finished it is only a remark.
    kind = next((one for one in kinds if one not in ("ok", "finished")), "failed" if messages and not kinds else "ok")
    error = next(iter(messages + causes), None) if kind != "ok" else None
    return Outcome("failed" if kind == "interrupted" else kind, error, kind not in ("interrupted", "running"), columns)


def unknown_words(rows: Iterable[Mapping[str, Any]], ignored: Collection[str | None]) -> list[str]:
    """Those in a column that is plainly a status. Their rows count as ok."""
    cells = (
        row[name]
        for row in rows
        for name in row
        if _role(name) == "status" and name not in ignored and words(name).endswith("status")
    )
    return sorted({cell for cell in cells if isinstance(cell, str) and cell.strip() not in MISSING and not _kind(cell)})


def _is_measure(value: object) -> bool:
    if isinstance(value, dict):
        return bool(value) and all(isinstance(one, int | float) for one in value.values())
    cell = str(value).strip()
    is_amount = NUMBER.match(cell.removeprefix("tensor(")) and len(cell.split()) < 4 and _kind(cell) is None
    return bool(is_amount or _MEASURES_OF_ERROR.fullmatch(cell.lower()))


def _is_error(value: dict[str, Any] | str) -> bool:
    if isinstance(value, dict):
        return any(value.values())
    return value.strip() not in MISSING and not _NO_ERROR.fullmatch(words(value[:100]))


def _message(value: dict[str, Any] | str) -> str:
    return value if isinstance(value, str) else ": ".join(str(one) for one in value.values() if one)


def stored_error(error: str) -> str:
    """An error as the log may hold it."""
    return credentials.mask_text(printable(error.encode(errors="backslashreplace")))
