"""Which group ids the trainer may still be collecting.

slime joins all replies of one rollout by id, so an id that comes twice in it makes one group of twice the size, and
that ends training. It stops collecting once it has a batch of groups. So an id is safe again once that many groups
have been served, counting from the reply that held it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable

LARGEST_BATCH = 8192  # The assumed maximum number of groups in a batch, when the batch size is not given.


class RecentIds:
    def __init__(self, batch_groups: int | None) -> None:
        self._batch_groups = batch_groups
        self._replies: deque[tuple[str, set[str]]] = deque()
        self._held: set[str] = set()

    def __contains__(self, instance: str) -> bool:
        return instance in self._held

    def add(self, batch: str, instances: Iterable[str]) -> None:
        if not self._replies or self._replies[-1][0] != batch:
            self._replies.append((batch, set()))
        new = set(instances) - self._held
        self._replies[-1][1].update(new)
        self._held |= new

    def release(self, waiting: Collection[str]) -> None:
        """Release the ids that are safe to serve again. Call this before building a reply from the `waiting` ids."""
        while len(self._held) >= (self._batch_groups or LARGEST_BATCH):
            self._held -= self._replies.popleft()[1]
        if self._batch_groups is None and waiting and len(self._held) > 1:
            # If every waiting id has already been served, a new epoch has begun. Assume that a batch is no larger than
            # an epoch, and release the oldest ids.
            while self._held.issuperset(waiting):
                self._held -= self._replies.popleft()[1]

    def forget(self, batch: str) -> None:
        """Release the ids of a reply that the trainer never received."""
        self._replies = deque(reply for reply in self._replies if reply[0] != batch)
        self._held = {instance for _, instances in self._replies for instance in instances}

    def clear(self) -> None:
        self._replies.clear()
        self._held.clear()
