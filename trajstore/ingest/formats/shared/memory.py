"""What a watcher keeps of growing files from one reading to the next, so that it decodes only what was added.

It only saves work. Whoever takes something out checks it against the file, and reads from the start if it does not fit.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar

from xxhash import xxh3_128

from trajstore.text import lines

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

    def rest_of(self, pieces: Iterator[bytes]) -> Iterator[bytes] | None:
        """What follows it in these pieces, or None if they do not begin with it."""
        text = Rereader(pieces)
        return text.rest() if text.digest_at(self.size) == self.hasher.digest() else None

    def read_on(self, rest: Iterator[bytes]) -> Iterator[lines.Chunk]:
        """The lines of what follows it. It grows by those that are finished."""
        hasher = self.hasher.copy()
        for chunk in lines.chunks(rest, hasher.update):
            if chunk.finished:
                self.size, self.hasher = self.size + chunk.size, hasher.copy()
            yield chunk


class Rereader:
    """Goes through the beginning of a text, to see whether it still has the hashes that it had. It never goes back."""

    def __init__(self, pieces: Iterator[bytes], salt: bytes = b"") -> None:
        self.seen = Prefix(0, xxh3_128(salt))
        self._pieces, self._held = pieces, memoryview(b"")

    def read_to(self, size: int) -> Iterator[memoryview]:
        while (wanted := size - self.seen.size) > 0:
            if not self._held:
                if (piece := next(self._pieces, None)) is None:
                    return
                self._held = memoryview(piece)
            part, self._held = self._held[:wanted], self._held[wanted:]
            self.seen.add(part)
            yield part

    def digest_at(self, size: int) -> bytes:
        """The hash of the first `size` bytes, or of all if there are fewer."""
        deque(self.read_to(size), 0)
        return self.seen.hasher.digest()

    def rest(self) -> Iterator[bytes]:
        return chain([bytes(self._held)], self._pieces)
