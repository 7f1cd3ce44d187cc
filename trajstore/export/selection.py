"""The rows of a tabular export: a query with its columns known before it runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import duckdb

from trajstore.engine import Engine
from trajstore.errors import QueryError
from trajstore.projection.database import among, literal
from trajstore.query.runs import UNTYPED_TRIALS, Run

BATCH_ROWS = 16_384
ORDERS = {
    "rollouts": "if(session_id IS NULL, step, NULL), written_at, uid, instance_id",
    "episodes": "position",
    "curves": "name, step, time",
}


def of_runs(runs: Sequence[Run]) -> str:
    """The SQL condition that a row belongs to one of these runs."""
    return f"run_id IN {among([run.run_id for run in runs])}"


def trials_query(runs: Sequence[Run], *, typed: bool, with_structs: bool) -> str:
    """A query for the runs' trials, grouped by run and in order within each run."""
    if typed:
        return f"FROM flat_trials({literal(','.join(run.run_id for run in runs))})"
    trials = "FROM trials" if with_structs else UNTYPED_TRIALS
    return f"{trials} WHERE {of_runs(runs)} ORDER BY run, run_id, attempt, position"


def contents(engine: Engine, runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The runs by the view that has their rows: trials, rollouts, episodes or curves."""
    views = {"rollouts": "rollouts", "episodes": "episodes", "curve": "curves"}
    with_trials = []
    if any(run.kind == "curve" for run in runs):
        with_trials = engine.rows("SELECT DISTINCT run_id FROM trials")
    sweeps = {run_id for (run_id,) in with_trials}
    found: dict[str, list[Run]] = {}
    for run in runs:
        found.setdefault("trials" if run.run_id in sweeps else views.get(run.kind, "trials"), []).append(run)
    return found


def rows_query(view: str, runs: Sequence[Run]) -> str:
    """A query for the runs' rollouts, episodes or curves that are not retracted."""
    return f"FROM {view} WHERE {of_runs(runs)} AND NOT retracted ORDER BY run, run_id, {ORDERS[view]}"


def rows_of(batches: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    """The rows of Arrow batches, of which only one is in memory at a time."""
    return (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))


class Selection:
    def __init__(self, engine: Engine, query: str, batch_rows: int = BATCH_ROWS) -> None:
        self._engine, self._batch_rows = engine, batch_rows
        self._query = _one_statement(query)
        empty = engine.sql(f"FROM ({self._query}\n) LIMIT 0")
        self.columns, self.types = empty.columns, empty.types

    def batches(self, expressions: Sequence[str]) -> Iterator[Any]:
        """Evaluate the expressions and yield at least one Arrow batch.

        Expressions refer to columns as #1, #2 and so on.
        """
        return self._engine.batches(f"SELECT {', '.join(expressions)} FROM ({self._query}\n)", self._batch_rows)


def _one_statement(query: str) -> str:
    text = query.encode()
    starts = [start for start, _ in duckdb.tokenize(query) if not text.startswith((b"--", b"/*"), start)]
    while starts and text.startswith(b";", starts[-1]):
        text = text[: starts.pop()]
    if not starts or any(text.startswith(b";", start) for start in starts):
        raise QueryError("expected one query, such as 'from best_trials'")
    return text.decode()
