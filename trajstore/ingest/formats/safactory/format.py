"""SAfactory's database, whose rows become rollouts."""

from __future__ import annotations

import time
from contextlib import closing
from pathlib import Path

from trajstore.engine import Engine
from trajstore.ingest.formats.mlflow import format as mlflow
from trajstore.ingest.formats.optuna.storage import is_sqlite_storage
from trajstore.ingest.formats.protocol import File, Importer
from trajstore.ingest.formats.safactory.database import StepReader, may_have_steps, run_of
from trajstore.ingest.formats.shared import sqlite
from trajstore.ingest.summary import IngestSummary, Notice, add_bad_lines
from trajstore.record.rollouts import rollout_items
from trajstore.text.lines import printable

_UNREADABLE = """
    SELECT source, problem FROM internal.rollout_items WHERE problem IS NOT NULL AND run_id = ? ORDER BY time_ns
"""


class Safactory(Importer):
    name = "safactory"
    suffixes = sqlite.SUFFIXES

    def recognises(self, file: File) -> bool:
        """Any database but Optuna's and MLflow's, so that a named one without the table gets a clear error."""
        return file.start.startswith(sqlite.MAGIC) and not (
            is_sqlite_storage(file.path) or mlflow.is_database(file.path)
        )

    def is_found_in_folder(self, file: File) -> bool:
        return file.start.startswith(sqlite.MAGIC) and may_have_steps(file.path)

    def companions(self, path: Path) -> list[Path]:
        return sqlite.companions(path)

    def load(self, file: File, engine: Engine, summary: IngestSummary) -> None:
        run_id, run = run_of(file.path)
        with closing(StepReader(file.path, run_id, engine.sql)) as reader:
            first = [rollout_items.opening(run_id, run, time.time_ns())] if reader.is_new else []
            for page in reader.changes():
                engine.writer.append([*first, *page])
                first = []
                bad = [Notice(printable(file.path), event.problem) for event in page if event.problem]
                summary.new_rows += len(page) - len(bad)
                summary.new_rollouts += len(page) - len(bad)
                add_bad_lines(summary, bad)

    def stored_bad_lines(self, engine: Engine, path: Path) -> list[Notice]:
        return [Notice(*row) for row in engine.rows(_UNREADABLE, [run_of(path)[0]])]


FORMATS = [Safactory()]
