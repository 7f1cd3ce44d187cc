"""The rows of a tabular export: a query with its columns known before it runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from trajstore.engine import Engine
from trajstore.errors import QueryError
from trajstore.projection.database import among, literal
from trajstore.query.runs import UNTYPED_TRIALS, Run

BATCH_ROWS = 16_384


def of_runs(runs: Sequence[Run]) -> str:
    """The SQL condition that a row belongs to one of these runs."""
    return f"run_id IN {among([run.run_id for run in runs])}"


def trials_query(runs: Sequence[Run], *, typed: bool, with_structs: bool) -> str:
    """A query for the runs' trials, grouped by run and in order within each run."""
    if typed:
        return f"FROM flat_trials({literal(','.join(run.run_id for run in runs))})"
    trials = "FROM trials" if with_structs else UNTYPED_TRIALS
    return f"{trials} WHERE {of_runs(runs)} ORDER BY run, run_id, attempt, position"


def curves_query(runs: Sequence[Run]) -> str:
    return f"FROM curves WHERE {of_runs(runs)} ORDER BY run, run_id, name, step, time"


class Selection:
    def __init__(self, engine: Engine, query: str) -> None:
        self._engine = engine
        self._query = _one_statement(query)
        empty = engine.sql(f"FROM ({self._query}\n) LIMIT 0")
        self.columns, self.types = empty.columns, empty.types

    def batches(self, expressions: Sequence[str]) -> Iterator[Any]:
        """Evaluate the expressions and yield at least one Arrow batch.

        Expressions refer to columns as #1, #2 and so on.
        """
        return self._engine.batches(f"SELECT {', '.join(expressions)} FROM ({self._query}\n)", BATCH_ROWS)


def _one_statement(query: str) -> str:
    text = query.encode()
    starts = [start for start, _ in duckdb.tokenize(query) if not text.startswith((b"--", b"/*"), start)]
    while starts and text.startswith(b";", starts[-1]):
        text = text[: starts.pop()]
    if not starts or any(text.startswith(b";", start) for start in starts):
        raise QueryError("expected one query, such as 'from best_trials'")
    return text.decode()
