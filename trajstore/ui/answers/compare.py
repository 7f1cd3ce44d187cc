"""The screen that compares runs. Its figures are those of `trajstore compare`."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, TrajstoreError
from trajstore.report import LARGE_RUN, comparison, curves, model, progress, selection, wording
from trajstore.report.draft import key
from trajstore.report.question import Question, Record, ids
from trajstore.text.phrases import plural
from trajstore.ui import compared_curves, compared_jobs, trial_table
from trajstore.ui.answers import Asked, Filed, answer, in_file
from trajstore.ui.answers.overview import texts

_MOST_SIDES = 10
_MOST_SEEDS = 200
_MOST_NAMES = 500
_FILED_PAIRS = 3
_FILED_OVERLAYS = 2
_FILED_SIDES = 6
_FILED_POINTS = 200_000  # Larger trainings would slow the report down.
_OPTION = re.compile(r"(?<!\S)--(at|by|metric|direction|where)\b(?: (?:N|NAME|minimize|maximize|steps)\b)?")
_BY_AGE = "SELECT run_id FROM runs ORDER BY started_at, run, run_id"
# Each sweep is paired with the first that ran one of its jobs, and with the last before it.
_PAIRS = """
    WITH tried AS (
        SELECT DISTINCT place, job
        FROM (
            SELECT run_id, unnest([cloudai_key, internal.identity(action_digest, env_digest, components_digest)]) AS job
            FROM internal.all_trials WHERE NOT retracted AND run_id IN (SELECT unnest($runs::VARCHAR[]))
        )
        JOIN (SELECT unnest($runs::VARCHAR[]) AS run_id, unnest($places::INTEGER[]) AS place) USING (run_id)
        WHERE job IS NOT NULL
    )
    SELECT earlier, place
    FROM (
        SELECT place, unnest(list_distinct([min(place) OVER same, lag(place) OVER same])) AS earlier
        FROM tried WINDOW same AS (PARTITION BY job ORDER BY place)
    )
    WHERE earlier < place
    GROUP BY earlier, place
    ORDER BY count(*) DESC, earlier, place
    LIMIT $most
"""


@answer
def compared(engine: Engine, asked: Asked) -> Record:
    """`runs` is a JSON list of ids, the baseline's first. Of sweeps, the side numbered `against` is given in detail."""
    for name, allowed in (("direction", ("maximize", "minimize")), ("by", ("steps", "episodes"))):
        if asked.get(name) not in (None, *allowed):
            raise InvalidValueError(f"{name} must be {' or '.join(allowed)}, not {asked[name]!r}")
    conditions = [" ".join(parts) for parts in trial_table.conditions(asked.get("where", ""))]
    if not (runs := texts(asked, "runs")):
        raise InvalidValueError("give the runs or experiments to compare")
    question = Question(runs, asked.get("metric") or "reward", asked.get("direction"), conditions)
    try:
        return _compared(engine, question, asked)
    except TrajstoreError as error:
        error.args = (_for_page(str(error)).replace("; --tag selects runs", ""),)
        raise


def _for_page(text: str) -> str:
    """The command's options are fields of the page."""
    return _OPTION.sub(lambda match: f"the field “{match[1].capitalize()}”", text).replace(
        "that reach N.", "that reach its value."
    )


def _compared(engine: Engine, question: Question, asked: Asked | None) -> Record:
    """`asked` is None for a report's file."""
    by = asked.get("by") if asked else None
    at = asked.count("at") if asked and asked.get("at") else None
    sides, of_trials = comparison.sides_of(engine, question, aligned=by is not None or at is not None)
    if len(sides) > _MOST_SIDES:
        raise InvalidValueError(
            f"that makes {len(sides):,} runs to compare, and the page shows up to {_MOST_SIDES}; choose fewer, or use "
            "`trajstore compare`"
        )
    if of_trials:
        found = _sweeps(engine, question, sides, asked)
    else:
        found = _trainings(engine, question, sides, by, at) | {"metrics": _measures(engine, sides) if asked else []}
    shown = [found.pop("baseline"), *found.pop("runs")]
    for side, runs in zip(shown, sides, strict=True):
        side["id"] = key(side) if runs[0]["pooled"] or of_trials else runs[0]["run_id"]
        side["labels"] = wording.labels(side)
        side["notes"] = [
            _for_page(note) if asked else note
            for note in side.get("notes", ())
            if not note.startswith("--metric")  # The field lists the other curves.
        ]
        for name in ("runs", "run_ids", "retracted_runs", "tags", "values"):  # They are unbounded, and not shown.
            side.pop(name, None)
    return found | {"sides": shown}


def _sweeps(engine: Engine, question: Question, sides: Sequence[Sequence[Record]], asked: Asked | None) -> Record:
    against, places = asked.count("against", 1) if asked else 1, count(1)
    if not 1 <= against < len(sides):
        raise InvalidValueError(f"against must be from 1 to {len(sides) - 1}, not {against}")

    def match(parameters: Record) -> Record:
        if next(places) != against:
            return compared_jobs.counts(engine, parameters)
        return compared_jobs.details(engine, parameters, asked, asked.count("page") if asked else 0)

    found = comparison.sweeps(engine, question, sides, match)
    names = {"reward": None, "elapsed_s": None}
    for side in (found["baseline"], *found["runs"]):
        if best := side["best"]:
            names |= dict.fromkeys(best["metrics"] or ())
            side["best"] = {name: best[name] for name in ("value", "trial_id")} | {
                "run_id": best.get("run_id", side["run_id"]),
                "step": str(best["step"]),
            }
    return found | {
        "against": against,
        "metric_name": wording.metric_name(found["baseline"]),
        "metrics": list(names),
        "over_time": all(selection.is_over_time(run) for side in sides for run in side),
    }


def _trainings(
    engine: Engine, question: Question, sides: Sequence[Sequence[Record]], by: str | None, at: int | None
) -> Record:
    found = comparison.trainings(engine, question, sides, by, at)
    run_ids = [ids(selection.live(side)).split(",") for side in sides]
    for side in (found["baseline"], *found["runs"]):
        side["seed_count"], side["ends"] = len(side["ends"]), side["ends"][:_MOST_SEEDS]
        for end in side["ends"]:  # JavaScript would round a large seed.
            end["seed"] = None if end["seed"] is None else str(end["seed"])
    return found | compared_curves.bands(engine, found, run_ids)


def _measures(engine: Engine, sides: Sequence[Sequence[Record]]) -> list[str]:
    """What these trainings can be compared by."""
    names = progress.curve_names(engine, {str(place): selection.live(side) for place, side in enumerate(sides)})
    returns = [progress.RETURN] * all(selection.of_kind(side, "episodes") for side in sides)
    return list(dict.fromkeys([*returns, *curves.in_order(set.intersection(*names.values()))]))[:_MOST_NAMES]


@in_file
def _comparisons(engine: Engine, question: Question, report: Record) -> Iterator[Filed]:
    """The sweeps that share most jobs, in pairs, and the largest trainings of a kind, overlaid."""
    sweeps = [run for run in model.shown_sweeps(report) if not run["over_time"]]
    trainings = [entry for entry in report["experiments"] if entry["kind"] in ("episodes", "curve")]
    if len(sweeps) < 2 and len(trainings) < 2:
        return
    left_out: list[str] = []
    listed = []
    groups = [*_pairs(engine, question, sweeps, left_out), *_overlays(engine, question, trainings, left_out)]
    for group in groups:
        runs, names = list(map(key, group)), [subject["run"] for subject in group]
        try:
            found = _compared(engine, replace(question, runs=runs), None)
        except TrajstoreError as error:
            left_out.append(f"{' and '.join(names)}: {error}.")
            continue
        text = json.dumps(runs, separators=(",", ":"), ensure_ascii=False)
        listed.append({"runs": text, "names": names, "kind": found["kind"], "counts": found["sides"][1].get("counts")})
        yield Filed("compared", {"runs": text}, found)
    yield Filed("compare", {}, {"comparisons": listed, "left_out": left_out})


def _in_order(engine: Engine, question: Question, subjects: Sequence[Record]) -> list[Record]:
    """The first is a baseline. So they are in the order of the report's arguments, and else the oldest first."""
    given = {name: place for place, name in enumerate(question.runs)}
    turns = {run_id: turn for turn, (run_id,) in enumerate(engine.rows(_BY_AGE))}

    def place(subject: Record) -> tuple[int, int]:
        named = given.get(subject["run"], given.get(key(subject), len(given)))
        return named, min(turns.get(run_id, len(turns)) for run_id in ids([subject]).split(","))

    return sorted(subjects, key=place)


def _pairs(engine: Engine, question: Question, sweeps: Sequence[Record], left_out: list[str]) -> list[list[Record]]:
    small = _in_order(engine, question, [run for run in sweeps if run["trials"] <= LARGE_RUN])
    if len(sweeps) > max(len(small), 1):
        left_out.append(f"{plural(len(sweeps) - len(small), 'sweep')} of more than {LARGE_RUN:,} trials.")
    if len(small) < 3:
        return [small] * (len(small) == 2)
    members = {run_id: place for place, run in enumerate(small) for run_id in ids([run]).split(",")}
    found = engine.rows(_PAIRS, {"runs": list(members), "places": list(members.values()), "most": _FILED_PAIRS})
    left_out.append(
        f"Other pairs of the {len(small):,} sweeps. Those here have the most jobs in common."
        if found
        else f"The {len(small):,} sweeps, which have no job in common."
    )
    return [[small[first], small[second]] for first, second in found]


def _size(training: Record) -> int:
    return int(training["episodes"] if training["kind"] == "episodes" else training["curves"][0]["points"])


def _overlays(
    engine: Engine, question: Question, trainings: Sequence[Record], left_out: list[str]
) -> list[list[Record]]:
    alike: defaultdict[str | None, list[Record]] = defaultdict(list)
    for entry in trainings:
        has_returns = entry["kind"] == "episodes" and entry.get("mean_reward") is not None and entry["mean_steps"]
        if (has_returns or (entry["kind"] == "curve" and entry["curves"])) and _size(entry) <= _FILED_POINTS:
            alike[None if has_returns else entry["curves"][0]["name"]].append(entry)
    groups = [sorted(group, key=_size, reverse=True)[:_FILED_SIDES] for group in alike.values() if len(group) > 1]
    groups = sorted(groups, key=len, reverse=True)[:_FILED_OVERLAYS]
    if len(trainings) > 1 and (missing := len(trainings) - sum(map(len, groups))):
        left_out.append(
            f"{missing:,} of the {len(trainings):,} trainings. The file overlays the {_FILED_SIDES} largest that have "
            f"episodes or the same main curve, up to {_FILED_POINTS:,} episodes or points each."
        )
    return [_in_order(engine, question, group) for group in groups]
