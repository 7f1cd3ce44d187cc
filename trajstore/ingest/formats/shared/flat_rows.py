"""Turning the rows of any table into trials, by the columns that the user has named."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.events import Trait
from trajstore.ingest.formats.shared import nested_keys, parameters, statuses, tables, trial_rows
from trajstore.ingest.formats.shared.summary_rows import Labelled, SummaryRows, is_statistic
from trajstore.ingest.formats.shared.tables import Row, TableParser, Trial
from trajstore.ingest.options import Options
from trajstore.objectives import assumed_direction
from trajstore.text import numbers

_SHOWN = 40


def named(options: Options) -> list[str]:
    return [name for name in (options.reward, options.step, *options.params) if name]


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def listed(names: Iterable[str], most: int = _SHOWN) -> str:
    shown = [name if name.isprintable() and len(name) < 60 else repr(name[:60]) for name in map(str, names) if name]
    return ", ".join(shown[:most]) + (", ..." if shown[most:] else "")


def rows(table: tables.Table, lines: Iterable[bytes], options: Options) -> Iterator[tuple[bytes, Row]]:
    """The lines that can be read, each with its row, in which the named nested keys are columns."""
    wanted = named(options)
    for line in lines:
        with suppress(InvalidValueError):
            if not table.is_filler(line):
                yield line, nested_keys.opened(table.row(line), wanted)


class FlatParser(TableParser):
    """`first` are the table's first rows, `names` its columns, and `folder` the name of the folder that it is in."""

    def __init__(
        self,
        format: str,
        table: tables.Table,
        options: Options,
        first: list[tuple[bytes, Row]],
        names: list[str],
        folder: str,
    ) -> None:
        super().__init__(format, table, self._of_row, direction=options.direction)
        assert options.reward is not None
        self.goes_by(line for line, _ in first)
        self._options, self._reward = options, options.reward
        self._named = named(options)
        self._nested = self._named if any(mark in "".join(self._named) for mark in nested_keys.SEPARATORS) else []
        sample = [row for _, row in first]
        self._layout = (
            parameters.Layout(_chosen_by(options.params))
            if options.params
            else parameters.layout(sample, names, self._reward, options.step, folder)
        )
        self._step = options.step or self._layout.step
        self._summaries = SummaryRows([self._labelled(line, row) for line, row in first])

        filled = [{name: value for name, value in row.items() if value is not None} for row in sample]
        empty = dict.fromkeys(set(names).difference(*filled))
        whole = {name for name in empty if any(one.startswith((f"{name}.", f"{name}/")) for one in self._nested)}
        used = {name for row in [*filled, empty] for name in self._action(row, self._outcome(row))} - whole
        chosen = [name for name in names if name in used]
        if self._step and not chosen and not parameters.numbers_trials(self._step):
            self.traits = (Trait.OVER_TIME,)
        self.note = ". Also, ".join(self._notes(chosen, sample)) or None

    def _notes(self, chosen: list[str], sample: list[Row]) -> Iterator[str]:
        if unknown := statuses.unknown_words(sample, self._named):
            yield f"rows with the status {listed(unknown, 5)} count as ok; write failed for those that are not"
        if not self._options.direction:
            direction = assumed_direction(self._reward)
            other = "maximize" if direction == "minimize" else "minimize"
            reward = listed([self._reward])
            yield f"the direction of {reward} is assumed to be {direction}; --direction {other} changes that"
        if self._options.params:
            return
        origin = f"it is taken for a table of {self._layout.tool}, so " if self._layout.tool else ""
        if self.traits:
            yield "it has no parameters, so it is read as the curves of one training; --param COLUMN makes it a sweep"
        elif chosen:
            yield f"{origin}the parameters are {listed(chosen, 12)}; --param COLUMN changes that"
        else:
            yield f"{origin}it has no parameters, and no row is a cache hit; --param COLUMN names them"

    def trial(self, line: bytes) -> Trial:
        row = self.table.row(line)
        row = nested_keys.opened(row, self._nested) if self._nested else row
        _, label = self._first_cell(line, row)
        if is_statistic(label) and self._summaries.includes(self._labelled(line, row)):
            raise InvalidValueError(
                f"{label!r} marks a row that sums up others, so it is no trial; if it is one, rename it"
            )
        return self._of_row(row)

    def _of_row(self, row: Row) -> Trial:
        outcome, step, reward = self._outcome(row), self._step, row.get(self._reward)
        action = self._action(row, outcome)
        metrics = {name: _measured(value) for name, value in row.items() if name not in action and name != step}
        if isinstance(reward, bool):
            reward = int(reward)
        elif outcome.status != "ok" and self._number(reward) is None:
            reward = None  # Whatever stands in for the reward of a failed trial stays among its metrics.
        return Trial(
            row.get(step) if step else None,
            action,
            reward,
            metrics,
            status=outcome.status,
            final=bool(action) and outcome.final and not self.traits and not self._layout.is_cut_short(row),
            error=outcome.error,
        )

    def _outcome(self, row: Row) -> statuses.Outcome:
        return statuses.outcome(row, self._named)

    def _action(self, row: Row, outcome: statuses.Outcome) -> Row:
        others, is_parameter = (self._reward, self._step, *outcome.columns), self._layout.is_parameter
        return {name: value for name, value in row.items() if name not in others and is_parameter(name, value)}

    def _number(self, value: Any) -> float | None:
        try:
            return value if type(value) is float else trial_rows.number(self.table.number(value, "reward"), "reward")
        except InvalidValueError:
            return None

    def _labelled(self, line: bytes, row: Row) -> Labelled:
        return Labelled(*self._first_cell(line, row), self._number(row.get(self._reward)))

    def _first_cell(self, line: bytes, row: Row) -> tuple[str, str]:
        """Its column, and its text or else "0". pandas puts a row's label in the index column, which has no name."""
        cells: Iterable[tuple[str, Any]] = row.items()
        if isinstance(self.table, tables.Csv) and not self.table.names[0] and not line[:1].isdigit():
            cells = zip(self.table.names, self.table.split(line), strict=True)
        for name, cell in cells:
            if cell is not None and cell != "":
                return name, cell.strip() if isinstance(cell, str) else "0"
        return "", ""


def _chosen_by(patterns: tuple[str, ...]) -> Callable[[str, Any], bool]:
    is_chosen = lru_cache(4096)(lambda name: any(matches(name, pattern) for pattern in patterns))
    return lambda name, value: is_chosen(name)


def _measured(value: Any) -> Any:
    """A metric that was written as a tensor is that number."""
    if type(value) is not str or not value.endswith(")"):
        return value
    number = numbers.printed_scalar(value)
    return value if number is None else number
