"""Telling apart the rows of a table that their number and start do not, as when two studies were joined.

A line is parsed without regard to any other, so what only the whole table shows is written at its end, as a mark.
The mark is no part of the line's fingerprint.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from hashlib import blake2b
from itertools import pairwise
from typing import Any

import msgspec

from trajstore.errors import InvalidValueError
from trajstore.events import Rows
from trajstore.ingest.formats.optuna import columns, optuna_trials
from trajstore.ingest.formats.protocol import Run
from trajstore.ingest.formats.shared.tables import TableParser, Trial

_SIGN = b"\t\t#trajstore:"


class _Mark(msgspec.Struct, array_like=True):
    """Which of the trials of one key a row is. In a table without numbers, its `place` and `key` stand in."""

    repeat: int = 0
    place: int | None = None
    key: str | None = None


_decode = msgspec.json.Decoder(_Mark).decode


def _split(line: bytes) -> tuple[bytes, _Mark | None]:
    own, sign, mark = line.rpartition(_SIGN)
    try:
        return (own, _decode(mark)) if sign else (line, None)
    except ValueError:
        return line, None


class MarkedParser(TableParser):
    """The parser of a table whose lines may have marks."""

    def __init__(self, *arguments: Any, header_rows: list[bytes], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.fingerprint = lambda line: self.table.fingerprint(_split(line)[0])
        self.header_rows = header_rows

    def is_filler(self, line: bytes) -> bool:
        return line in self.header_rows or super().is_filler(line)

    def parse(self, lines: list[bytes]) -> Rows:
        split = list(map(_split, lines))
        rows = super().parse([own for own, _ in split])
        steps = list(rows.step)

        def facts(index: int, found: dict[str, Any]) -> dict[str, Any]:
            if (mark := split[index][1]) is None:
                return {}
            if mark.place is not None:
                steps[index] = mark.place
            return {"key": (mark.key or found["key"]) + f"#{mark.repeat:06}" * bool(mark.repeat), "numbered": True}

        return msgspec.structs.replace(optuna_trials.with_facts(rows, facts), step=steps)


def told_apart(run: Run) -> Run:
    """The run with marks on the lines that need them. A run of another format stays as it is."""
    source, parser = run
    if not isinstance(parser, MarkedParser):
        return run
    with source.open() as pieces:
        lines = b"".join(pieces).split(b"\n")
    marks = _marks(parser, [line.rstrip(b"\r") for line in lines])
    for index, mark in marks.items():
        lines[index] = lines[index].rstrip(b"\r") + _SIGN + msgspec.json.encode(mark)
    if repeats := sum(mark.repeat > 0 for mark in marks.values()):
        note = f"other trials have the numbers of {repeats:,} of its rows, as in studies that were joined; all are kept"
        parser.note = f"{parser.note}. Also, {note}" if parser.note else note
    return Run(source._replace(text=b"\n".join(lines)), parser)


def _marks(parser: MarkedParser, lines: list[bytes]) -> dict[int, _Mark]:
    marks: dict[int, _Mark] = defaultdict(_Mark)
    namesakes: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    records = (
        at for at, line in enumerate(lines) if not parser.table.is_filler(line) and line not in parser.header_rows
    )
    for place, index in enumerate(records):
        try:
            row = columns.usual(parser.table.row(lines[index]))
        except InvalidValueError:
            continue
        number, start = row.get("number"), str(row["datetime_start"]) if "datetime_start" in row else None
        # With neither a number, a start nor a state, a row is known by its place and its values.
        if parser.is_filler(lines[index]) or (number is None and start is None and "state" not in row):
            continue
        if number is None:
            number = "" if start else place
            key = blake2b(f"{number} {start}".encode(errors="replace"), digest_size=12).hexdigest()
            marks[index] = _Mark(0, place, key)
        namesakes[str(int(number) if type(number) is float and number.is_integer() else number), start].append(index)

    def trial(index: int) -> Trial | None:
        try:
            return parser._trial(parser.table.row(lines[index]))
        except InvalidValueError:
            return None

    found = [
        (start is not None, {index: one for index in indexes if (one := trial(index))})
        for (_, start), indexes in namesakes.items()
        if indexes[1:]
    ]
    # Without a start, equal rows are one trial only if the whole table is one study, exported several times over.
    are_joined = any(
        not _is_same(one, other) or not _equal(_labels(one), _labels(other))
        for has_start, trials in found
        if not has_start
        for one, other in pairwise(trials.values())
    )
    for has_start, trials in found:
        for index, repeat in _sorted_out(trials, _is_same if has_start or not are_joined else None).items():
            if repeat:
                marks[index].repeat = repeat
    return marks


def _sorted_out(trials: dict[int, Trial], is_same: Callable[[Trial, Trial], bool] | None) -> dict[int, int]:
    """For each row, which of the distinct trials it is."""
    distinct: list[Trial] = []
    found = {}
    for index, trial in trials.items():
        matches = (at for at, other in enumerate(distinct) if is_same(other, trial)) if is_same else iter(())
        found[index] = at = next(matches, len(distinct))
        if at == len(distinct) or trial.status != "running":
            distinct[at : at + 1] = [trial]
    return found


def _is_same(one: Trial, other: Trial) -> bool:
    """A running trial may still get parameters. One that has ended never changes."""
    if "running" in (one.status, other.status):
        return all(_equal(one.action[name], other.action[name]) for name in one.action.keys() & other.action.keys())
    return (
        one.status == other.status and _equal(one.action, other.action) and _equal(one.observation, other.observation)
    )


def _equal(one: object, other: object) -> bool:
    return one == other or repr(one) == repr(other)  # By repr, NaN equals NaN.


def _labels(trial: Trial) -> dict[str, Any]:
    """The columns that the user added, such as the study's name."""
    return {name: value for name, value in trial.extra.get("columns", {}).items() if not columns.is_optunas(name)}
