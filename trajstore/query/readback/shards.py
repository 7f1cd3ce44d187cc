"""Dividing transitions among readers that never talk to each other.

A transition's shard follows from its episode's id and its position alone. So shards stay disjoint, and leave nothing
out, whatever the order of the query's rows, the seed, or the steps that were recorded between two readers' queries.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from trajstore.errors import InvalidTypeError, InvalidValueError


class Shard(NamedTuple):
    number: int
    total: int

    @classmethod
    def of(cls, given: Any) -> Shard:
        try:
            index, count = map(operator.index, (0, 1) if given is None else given)
        except (TypeError, ValueError):
            raise InvalidTypeError(f"shard must be two whole numbers, (index, count), got {given!r}") from None
        if not 0 <= index < count:
            raise InvalidValueError(f"shard must be (index, count) with 0 <= index < count, got {given!r}")
        return cls(index, count)

    def holds(self, episode_id: str) -> Callable[[int], bool]:
        """A test of whether a position of this episode is in the shard.

        Each round of `total` positions gives every shard one. A hash picks the shard that a round starts with, because
        in a fixed order one shard would get all the turns of one agent, or all the steps of `position % 2 = 0`.
        """
        key, (number, total) = episode_id.encode(), self
        return lambda position: (position + xxh3_64_intdigest(key, position // total)) % total == number
