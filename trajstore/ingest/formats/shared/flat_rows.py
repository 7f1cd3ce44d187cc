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
from trajstore.objectives import objective
from trajstore.text import numbers
from trajstore.text.phrases import few_and_more

_SHOWN = 40


def named(options: Options) -> list[str]:
    return [name for name in (options.reward, options.step, *options.params) if name]


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def listed(names: Iterable[str], most: int = _SHOWN) -> str:
    shown = [name if name.isprintable() and len(name) < 60 else repr(name[:60]) for name in map(str, names) if name]
    return few_and_more(shown, most)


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
        self.sample_bytes = sum(len(line) for line, _ in first)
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
        self._statuses = statuses.TableStatuses(sample, self._reward, self._named)
        self._names = names
        self._summaries = SummaryRows([(self._labelled(line, row), row) for line, row in first])
        if isinstance(table, tables.Csv):
            self.agrees_with = table.agrees_with
        self._goal = objective(self._reward, options.direction)
        if parameters.is_cv_results(names):
            # It is stored even where it is only assumed, so that it replaces that of an earlier reward.
            self._goal = objective(self._reward, options.direction or parameters.cv_direction(self._reward))
            self.direction, self.objectives = self._goal.direction, (self._goal,)

        filled = [{name: value for name, value in row.items() if value is not None} for row in sample]
        empty = dict.fromkeys(set(names).difference(*filled))
        whole = {name for name in empty if any(one.startswith((f"{name}.", f"{name}/")) for one in self._nested)}
        used = {name for row in [*filled, empty] for name in self._action(row, self._statuses.outcome(row))} - whole
        chosen = [name for name in names if name in used]
        if self._step and not chosen and not parameters.numbers_trials(self._step):
            self.traits = (Trait.OVER_TIME,)
        self.note = ". Also, ".join(self._notes(chosen)) or None

    def _notes(self, chosen: list[str]) -> Iterator[str]:
        yield from self._statuses.notes()
        if self.objectives and "n_resources" in self._names:
            yield (
                "all rounds of this halving search are ranked together, so its best trial may differ from "
                "best_params_, which is the best row with the highest iter"
            )
        if self._goal.assumed:
            direction = self._goal.direction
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
        label = self._label(line, row)[1]
        if (is_statistic(label) if label else not self.traits) and self._summaries.includes(self._labelled(line, row)):
            raise InvalidValueError(
                f"{label!r} marks a row that sums up others, so it is no trial; if it is one, rename it"
                if label
                else "the row has no label and its reward sums up others, so it is no trial; if it is one, fill it in"
            )
        return self._of_row(row)

    def _of_row(self, row: Row) -> Trial:
        outcome, step, reward = self._statuses.outcome(row), self._step, row.get(self._reward)
        action = self._action(row, outcome)
        metrics = {name: numbers.as_metric(value) for name, value in row.items() if name not in action and name != step}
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

    def _action(self, row: Row, outcome: statuses.Outcome) -> Row:
        others, is_parameter = (self._reward, self._step, *outcome.columns), self._layout.is_parameter
        return {name: value for name, value in row.items() if name not in others and is_parameter(name, value)}

    def _number(self, value: Any) -> float | None:
        try:
            return value if type(value) is float else trial_rows.number(self.table.number(value, "reward"), "reward")
        except InvalidValueError:
            return None

    def _labelled(self, line: bytes, row: Row) -> Labelled:
        column, label, is_first = self._label(line, row)
        gaps = sum(row.get(name) is None for name in self._names)
        return Labelled(column, label, self._number(row.get(self._reward)), gaps, is_first)

    def _label(self, line: bytes, row: Row) -> tuple[str, str, bool]:
        """As in `Labelled`. A number is "0". pandas puts a row's label in the index column, which has no name."""
        cells: Iterable[tuple[str, Any]] = row.items()
        if isinstance(self.table, tables.Csv) and not self.table.names[0] and not line[:1].isdigit():
            cells = zip(self.table.names, self.table.split(line), strict=True)
        first, has_text = None, False
        for name, cell in cells:
            if isinstance(cell, str) and (text := cell.strip()):
                if is_statistic(text):
                    return name, text, first is None
                first, has_text = first or (name, text, True), True
            elif first is None and cell is not None and not isinstance(cell, str):
                first = name, "0", True
        if first and (has_text or row.get(self._names[0]) is not None):
            return first
        others = [name for name in self._names if name != self._reward and not parameters.is_score(name, row.get(name))]
        is_bare = sum(row.get(name) is None for name in others) >= min(len(others), 2)
        return first if first and not is_bare else ("", "", True)


def _chosen_by(patterns: tuple[str, ...]) -> Callable[[str, Any], bool]:
    is_chosen = lru_cache(4096)(lambda name: any(matches(name, pattern) for pattern in patterns))
    return lambda name, value: is_chosen(name)
