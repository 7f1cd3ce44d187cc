"""The bytes of a frame: a checksummed header, then a checksummed MessagePack list of events.

The header has its own checksum, so that a corrupted length is never mistaken for an incomplete last write. It holds
the writer's id and the frame's sequence number, so a frame keeps its identity in whichever file it is copied to.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import msgspec

from trajstore.errors import NewerFormatError
from trajstore.events import Event

FORMAT_VERSION = 1
MAGIC = b"\xf5TRJ"
ZSTD, LAST = 1, 2

_FIELDS = struct.Struct("<4sBB16sQIII")
HEADER_SIZE = _FIELDS.size + 4
_encode = msgspec.msgpack.Encoder(enc_hook=array.tolist).encode
_decode = msgspec.msgpack.Decoder(list[Event]).decode


class Header(NamedTuple):
    magic: bytes
    version: int
    flags: int
    writer: bytes
    sequence: int
    size: int
    raw_size: int
    checksum: int


class Frame(NamedTuple):
    header: Header
    body: bytes
    segment: str
    offset: int

    def events(self) -> list[Event]:
        self.check_version()
        body = self.body
        if self.header.flags & ZSTD:
            import pyarrow

            body = pyarrow.decompress(body, self.header.raw_size, "zstd", asbytes=True)
        try:
            return _decode(body)
        except msgspec.DecodeError as error:  # The checksum matched, so this is an unknown event and not damage.
            raise self._newer(str(error)) from None

    def check_version(self) -> None:
        if self.header.version > FORMAT_VERSION:
            raise self._newer(f"format version {self.header.version}")

    def _newer(self, cause: str) -> NewerFormatError:
        return NewerFormatError(
            f"log/{self.segment} at offset {self.offset} was written by a newer trajstore ({cause}); "
            "upgrade trajstore to open this store"
        )

    def to_bytes(self) -> bytes:
        return _header_bytes(self.header) + self.body


def encode(events: Sequence[Event], writer: bytes, sequence: int, flags: int = 0) -> bytes:
    body = _encode(events)
    raw_size = len(body)
    if flags & ZSTD:
        import pyarrow

        body = pyarrow.compress(body, "zstd", asbytes=True)
    return _header_bytes((MAGIC, FORMAT_VERSION, flags, writer, sequence, len(body), raw_size, crc32(body))) + body


def _header_bytes(fields: tuple[object, ...]) -> bytes:
    data = _FIELDS.pack(*fields)
    return data + crc32(data).to_bytes(4, "little")


def parse_header(data: bytes) -> Header | None:
    """The header at the start of `data`, or None if there is no intact one."""
    fields = data[: _FIELDS.size]
    if len(data) < HEADER_SIZE or data[_FIELDS.size : HEADER_SIZE] != crc32(fields).to_bytes(4, "little"):
        return None
    header = Header._make(_FIELDS.unpack(fields))
    return header if header.magic == MAGIC else None
