"""Inserting a batch of events into a slot's tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from trajstore import events
from trajstore.projection.lines import project_lines
from trajstore.projection.slots import Draft
from trajstore.projection.steps import project_steps
from trajstore.upgrades import upgraded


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
            draft.insert(group[0].table, group)
            draft.row_count += len(group)
