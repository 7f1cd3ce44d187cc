"""The lines that the page draws for each curve. Their number and length are bounded, however many points there are."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from trajstore.engine import Engine
from trajstore.report import curves
from trajstore.report.layout import evenly
from trajstore.report.question import Record
from trajstore.ui.answers.queries import spelled

_MOST_CHARTS = 48
_MOST_LINES = 24
_POINTS_PER_LINE = 200
_POINTS_PER_PAGE = 300_000
_FEWEST_POINTS = 20
_LINES = """
    SELECT
        experiment, name, run_id, run, trial,
        list(step ORDER BY step) AS x, list(mean ORDER BY step) AS y, max(points) > 1 AS is_averaged
    FROM curve_ranges($runs, k := $size, names := $names::VARCHAR[])
    WHERE trial IS NULL OR list_contains($trials::VARCHAR[], run_id || ' ' || trial)
    GROUP BY experiment, name, run_id, run, trial
    ORDER BY run, run_id, trial
"""


def add(engine: Engine, subjects: Sequence[Record]) -> None:
    """Give each subject `charts`: for each curve, a line per seed, or for the best trials and some others."""
    drawn = [(subject, _trials(subject)) for subject in subjects]
    drawn = [(subject, trials) for subject, trials in drawn if subject["curves"]]
    shown = [curve for subject, _ in drawn for curve in subject["curves"][:_MOST_CHARTS]]
    if not shown:
        return
    count = sum(_MOST_LINES if curve["run_id"] else min(curve["seeds"], _MOST_LINES) for curve in shown)
    runs = {run_id for _, trials in drawn for run_id, _ in trials}
    runs |= {run_id for curve in shown if curve["run_id"] is None for run_id in curve["run_ids"]}
    parameters = {
        "runs": ",".join(runs),
        "size": max(min(_POINTS_PER_LINE, _POINTS_PER_PAGE // count), _FEWEST_POINTS),
        "names": list({curve["name"] for curve in shown}),
        "trials": [f"{run_id} {step}" for _, trials in drawn for run_id, step in trials],
    }
    found: defaultdict[tuple[str, str], list[Record]] = defaultdict(list)
    for line in engine.records(_LINES, parameters):
        line["y"] = _shortened(line["y"])
        found[line.pop("experiment"), line.pop("name")].append(line)
    for subject, trials in drawn:
        charts = [
            _lines(curve, found[subject["experiment"], curve["name"]], trials)
            for curve in subject["curves"][:_MOST_CHARTS]
        ]
        subject["charts"] = {
            "title": curves.title(subject),
            "notes": list(curves.cautions(subject["curves"])),
            "lines": charts,
            "query": spelled(_LINES, parameters | _own(subject, charts)),
        }


def _own(subject: Record, charts: Sequence[Sequence[Record]]) -> Record:
    """The parameters with which the query gives only this subject's lines."""
    shown = subject["curves"][:_MOST_CHARTS]
    lines = [line for lines in charts for line in lines]
    runs = {line["run_id"] for line in lines}
    runs |= {run_id for curve in shown if curve["run_id"] is None for run_id in curve["run_ids"]}
    return {
        "runs": ",".join(sorted(runs)),
        "names": [curve["name"] for curve in shown],
        "trials": sorted({f"{line['run_id']} {line['trial']}" for line in lines if line["trial"] is not None}),
    }


def _shortened(values: Sequence[float]) -> list[float]:
    """Fewer digits make the page smaller. Six are kept beyond those that all the values share."""
    spread, largest = max(values) - min(values), max(map(abs, values))
    if not 0 < spread < math.inf:
        return list(values)
    digits = min(6 + max(math.ceil(math.log10(largest / spread)), 0), 17)
    return [float(f"{value:.{digits}g}") for value in values]


def _trials(subject: Record) -> list[tuple[str, int]]:
    """The run and step of the trials to draw. This takes `sample` out of the subject."""
    sample = subject.pop("sample", [])
    if not any(curve["run_id"] for curve in subject["curves"]):
        return []
    top = [(trial.get("run_id", subject["run_id"]), trial["step"]) for trial in subject["top"][: _MOST_LINES // 2]]
    rest = [trial for trial in sample if trial not in top]
    return top + (evenly(rest, _MOST_LINES - len(top)) if rest else [])


def _lines(curve: Record, lines: Sequence[Record], trials: Sequence[tuple[str, int]]) -> list[Record]:
    if curve["run_id"] is None:
        return [line for line in lines if line["run_id"] in curve["run_ids"]][:_MOST_LINES]
    runs = {run_id for run_id, _ in trials}
    return [
        line | {"is_best": (line["run_id"], line["trial"]) == (curve["run_id"], curve["trial"])}
        for line in lines
        if line["run_id"] in runs
    ]
