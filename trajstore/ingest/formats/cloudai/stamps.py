"""Stamps, by which a sidecar file is known again: the hash and length of its text, and when it was written."""

from __future__ import annotations

import struct
from hashlib import blake2b
from typing import NamedTuple

from trajstore.errors import InvalidValueError
from trajstore.text.toml_files import read_text

_HASH_BYTES = 8
_STAMP = struct.Struct(f"<{_HASH_BYTES}sqd")


class StampedFile(NamedTuple):
    path: str
    stamp: bytes

    @classmethod
    def of(cls, path: str, content: str, written_at: int) -> StampedFile:
        return cls(path, _STAMP.pack(_hash(content), len(content), written_at))

    def has_text_of(self, stamp: bytes) -> bool:
        return self.stamp[:_HASH_BYTES] == stamp[:_HASH_BYTES]

    def stamp_after(self, known: bytes | None) -> bytes:
        """The `known` stamp while the text is the same, so that touching or copying a file changes nothing."""
        return known if known is not None and self.has_text_of(known) else self.stamp

    def continues(self, stamp: bytes) -> bool:
        """Whether this is the file that had `stamp`, perhaps when it was half-written."""
        digest, length, _ = _STAMP.unpack(stamp)
        own_digest, own_length, _ = _STAMP.unpack(self.stamp)
        if own_length <= length:
            return self.has_text_of(stamp)
        try:
            content = read_text(self.path, own_length)
        except (OSError, InvalidValueError):
            return False
        return (_hash(content), _hash(content[:length])) == (own_digest, digest)


def _hash(content: str) -> bytes:
    return blake2b(content.encode(), digest_size=_HASH_BYTES).digest()
