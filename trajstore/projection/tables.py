"""Which table each event goes to. A new event needs a table in a migration and a line here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from trajstore import events
from trajstore.projection.lines import project_lines
from trajstore.projection.slots import Draft
from trajstore.projection.steps import project_steps
from trajstore.upgrades import upgraded

_TABLES: dict[type, str] = {
    events.FileChecked: "checks",
    events.SourceDescribed: "descriptions",
    events.RowAnnotated: "annotations",
    events.RunConfigured: "configurations",
    events.RunOpened: "openings",
    events.WriterSeen: "sightings",
    events.TrialRecorded: "recordings",
    events.TrialCompleted: "completions",
    events.ComponentRegistered: "registrations",
    events.RunDeclared: "declarations",
    events.Retracted: "withdrawals",
    events.RolesDeclared: "role_declarations",
    events.EpisodeStarted: "episode_starts",
    events.RolloutWritten: "rollout_writes",
    events.GroupMoved: "rollout_moves",
    events.BatchMarked: "batch_marks",
    events.BufferStarted: "buffer_starts",
}


def project(draft: Draft, batch: Sequence[events.Event]) -> None:
    by_type: dict[type, list[Any]] = defaultdict(list)
    for event in batch:
        by_type[type(event)].append(upgraded(event))
    for kind, group in by_type.items():
        if kind is events.LinesRead:
            project_lines(draft, group)
        elif kind is events.StepsRecorded:
            project_steps(draft, group)
        else:
            draft.insert(_TABLES[kind], group)
            draft.row_count += len(group)
