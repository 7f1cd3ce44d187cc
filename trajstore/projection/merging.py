"""Merging neighbouring slots while they fit in one, because a query opens every slot."""

from __future__ import annotations

from trajstore.projection import migrations
from trajstore.projection.draft import MAX_BYTES, MAX_ROWS, Draft
from trajstore.projection.versions import Slot

_BULK_BYTES = 2 << 20


def merge_small_slots(draft: Draft) -> None:
    for kind in migrations.KINDS:
        groups: list[list[Slot]] = [[]]
        for slot in draft.of(kind):
            group = [*groups[-1], slot]
            fits = sum(one.rows for one in group) <= MAX_ROWS and sum(one.size for one in group) <= MAX_BYTES
            groups[-1:] = [group] if fits else [groups[-1], [slot]]
        for group in groups:
            if len(group) > 1:
                _merge(draft, group)


def _merge(draft: Draft, group: list[Slot]) -> None:
    merged = draft.new_slot(group[0].kind, is_bulk=sum(slot.size for slot in group) > _BULK_BYTES)
    draft.slots.insert(draft.slots.index(group[0]), draft.slots.pop())
    for slot in group:
        name = draft.readable(slot)
        for table in migrations.tables():
            if migrations.kind_of(table) == slot.kind:
                draft.add_columns(merged, table, draft.columns(slot, table))
                draft.add(merged, table, f"FROM {name}.{table}")
        draft.drop(slot)
    draft.close(merged)
