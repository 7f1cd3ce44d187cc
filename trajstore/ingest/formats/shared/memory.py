"""What a watcher keeps of growing files from one reading to the next, so that it decodes only what was added.

It only saves work. Whoever takes something out checks it against the file, and reads from the start if it does not fit.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar

from xxhash import xxh3_128

LIMIT_BYTES = 256 << 20
_OVERHEAD_BYTES = 4 << 10
_T = TypeVar("_T")


class Memory:
    """Holds one thing of each class under a key. When it is full, what was kept longest ago makes room."""

    def __init__(self) -> None:
        self._kept: dict[tuple[type, Hashable], tuple[object, int]] = {}
        self._bytes = 0

    def peek(self, kind: type[_T], key: Hashable) -> _T | None:
        found, _ = self._kept.get((kind, key), (None, 0))
        return found if isinstance(found, kind) else None

    def take(self, kind: type[_T], key: Hashable) -> _T | None:
        """It is gone until it is kept again, so a reading that fails leaves nothing half updated."""
        found = self.peek(kind, key)
        self._bytes -= self._kept.pop((kind, key), (None, 0))[1]
        return found

    def keep(self, thing: object, key: Hashable, size: int = 0) -> None:
        """`size` is a rough count of its bytes."""
        self.take(type(thing), key)
        if (size := size + _OVERHEAD_BYTES) <= LIMIT_BYTES:
            self._kept[type(thing), key] = thing, size
            self._bytes += size
        while self._bytes > LIMIT_BYTES:
            self.take(*next(iter(self._kept)))


@dataclass
class Prefix:
    """The first bytes of a file, known by their hash. Hashing them again costs a hundredth of decoding them."""

    size: int = 0
    hasher: xxh3_128 = field(default_factory=xxh3_128)

    def add(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        self.hasher.update(data)

    def copy(self) -> Prefix:
        return Prefix(self.size, self.hasher.copy())

    def rest_of(self, pieces: Iterator[bytes]) -> Iterator[bytes] | None:
        """What follows it in these pieces, or None if they do not begin with it."""
        seen, rest = Prefix(), b""
        while seen.size < self.size and (piece := next(pieces, None)) is not None:
            wanted = self.size - seen.size
            seen.add(piece[:wanted])
            rest = piece[wanted:]
        return chain([rest], pieces) if seen.hasher.digest() == self.hasher.digest() else None
