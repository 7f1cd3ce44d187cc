"""Completing the trials that an earlier launcher recorded, from the rows that ingest has read in their folders."""

from __future__ import annotations

import time
from collections.abc import Iterator

from trajstore.events import TrialCompleted
from trajstore.ingest.resume.stored import Query
from trajstore.query.database import sql_file

_FIELDS = ("trial", "scope", "job_key", "config", "reward_function", "path", "job_id", "node_info", "nodes")


def completions(query: Query) -> Iterator[TrialCompleted]:
    if query("SELECT 1 FROM internal.recordings WHERE outdated LIMIT 1", []):
        for row in query(sql_file("completions", __file__), []):
            yield TrialCompleted(time_ns=time.time_ns(), **dict(zip(_FIELDS, row, strict=True)))
