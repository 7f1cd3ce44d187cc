"""Which items of one run are retracted. This is the rule of `internal.is_retracted`, for events as they arrive."""

from __future__ import annotations

from trajstore.events import ItemRetracted, Retracted

_NEVER = (-1, False)


class Retractions:
    """Events may come in any order, and more than once. The latest decides, and in a tie the retraction."""

    def __init__(self) -> None:
        self._items: dict[str, tuple[int, bool]] = {}  # By key: the time of the latest event, and whether it retracts.
        self._run = _NEVER

    @property
    def whole_run(self) -> bool:
        return self._run[1]

    def __contains__(self, key: str) -> bool:
        return self.whole_run or self._items.get(key, _NEVER)[1]

    def apply(self, event: ItemRetracted | Retracted) -> None:
        if isinstance(event, Retracted):
            if event.trial is None:
                self._run = max(self._run, (event.time_ns, not event.undo and not event.cache_only))
        elif event.kind == "rollout":
            self._items[event.key] = max(self._items.get(event.key, _NEVER), (event.time_ns, not event.undo))
