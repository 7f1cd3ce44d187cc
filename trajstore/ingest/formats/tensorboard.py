"""TensorBoard's event files. Their scalars become curves, and the files of one folder are one run.

A file is a series of records: a length, its checksum, an `Event` in protobuf, and that one's checksum. Only one record
is in memory at a time. A watcher also keeps the lines that the scalars gave, and decodes only the records that are new.
"""

from __future__ import annotations

import gzip
import os
import re
import struct
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from io import BufferedIOBase
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from trajstore import identity
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared.curves import CurveParser, bad_line, in_pieces, point_line
from trajstore.ingest.formats.shared.memory import LIMIT_BYTES, Memory, Prefix
from trajstore.ingest.formats.shared.tables import nanoseconds, seconds
from trajstore.log.clock import Status, status_of
from trajstore.text.lines import CHUNK_BYTES, printable
from trajstore.values import MAX_RECORD_BYTES

_HEADER = struct.Struct("<QI")
_POSSIBLE_HEADER = re.compile(rb"(?=(?!\0{4})(.{4}\0{4}.{4}))", re.DOTALL)
# The fields that are needed of TensorBoard's event.proto, summary.proto and tensor.proto. A list is a repeated field.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Event": {"wall_time": (1, "double"), "step": (2, "int64"), "summary": (5, "Summary"), "session": (7, "Session")},
    "Session": {"status": (1, "int32")},
    "Summary": {"value": (1, ["Value"])},
    "Value": {"tag": (1, "bytes"), "simple_value": (2, "float"), "tensor": (8, "Tensor"), "metadata": (9, "Metadata")}
    | {"images": (4, "bytes"), "histograms": (5, "bytes"), "audio": (6, "bytes")},
    "Metadata": {"plugin": (1, "Plugin"), "data_class": (4, "int32")},
    "Plugin": {"name": (1, "bytes")},
    "Tensor": {"dtype": (1, "int32"), "shape": (2, "Shape"), "content": (4, "bytes")}
    | {"floats": (5, ["float"]), "doubles": (6, ["double"]), "ints": (7, ["int32"]), "longs": (10, ["int64"])}
    | {"bools": (11, ["bool"]), "halves": (13, ["int32"]), "uints": (16, ["uint32"]), "ulongs": (17, ["uint64"])},
    "Shape": {"dim": (2, ["Dim"])},
    "Dim": {"size": (1, "int64")},
}
_SESSION_START, _SCALAR_CLASS, _BFLOAT16 = 1, 1, 14
# By a tensor's dtype: the field that lists its values, and their layout if they are in `content` instead.
_DTYPES = {
    1: ("floats", "f"),
    2: ("doubles", "d"),
    19: ("halves", "e"),
    _BFLOAT16: ("halves", "f"),
    10: ("bools", "B"),
    6: ("ints", "b"),
    5: ("ints", "h"),
    3: ("ints", "i"),
    9: ("longs", "q"),
    4: ("ints", "B"),
    17: ("ints", "H"),
    22: ("uints", "I"),
    23: ("ulongs", "Q"),
}
_SEED = re.compile(r"(.*[-_., ])?seed[-_= ]?\d+", re.IGNORECASE)
# Folders that Stable-Baselines3, Lightning, Transformers or habit put between a training's folder and its events.
_LOG_FOLDER = re.compile(
    r"(\w*ppo|a2c|\w*dqn|sac|td3|ddpg|tqc|trpo|ars|crossq)_1|version_0|[a-z]{3}\d\d_\d\d-\d\d-\d\d_.*"
    r"|runs|logs?|lightning_logs|summaries|(tb|tensorboard)(_?logs?)?",
    re.IGNORECASE,
)
_GZIP = b"\x1f\x8b"
_SCALAR_BYTES = 64  # About its share of a line.
_PARTS_OF_A_TRAINING = ("train", "validation", "val", "eval", "test")


class TensorBoard(Format):
    name = "tensorboard"
    suffixes = ()
    names = ("*tfevents*",)
    priority = 5

    def runs(self, file: File) -> list[Run] | None:
        if not _has_events(file):
            return None
        path, folder = file.path, file.path.parent
        survey, parser = _survey(path, file.memory), CurveParser(self.name)
        parser.note = survey.note
        restarts = [*survey.restarts]
        for later in _later_files(path):
            with suppress(OSError, InvalidValueError):  # Loading that file says what is wrong with it.
                restarts += [_Restart(None, restart.step) for restart in _survey(later, file.memory).restarts]
        source = file.source._replace(text=survey.text(path, restarts))
        if _is_event_name(path.name):
            training = _training_folder(folder)
            parser.experiment = printable(training)
            named_from = folder.parent if folder.name in _PARTS_OF_A_TRAINING else training
            run = printable(folder.relative_to(named_from.parent))
            source = source._replace(run_id=identity.run_id(self.name, printable(folder)), run=run)
        return [Run(source, parser)]

    def is_found_in_folder(self, file: File) -> bool:
        return _has_events(file) and not _repeats_ray(file)

    def companions(self, path: Path) -> list[Path]:
        """A later file may take back steps of this one. The folder changes when such a file arrives."""
        return [path.parent, *_later_files(path)] if _is_event_name(path.name) else []


FORMATS = [TensorBoard()]


def _has_events(file: File) -> bool:
    if b"brain.Event:" in file.start[:64] and b"\0" in file.start[:8]:
        return not file.path.name.endswith(".profile-empty")
    return _is_event_name(file.path.name) and (b"\0" in file.start or len(file.start) < _HEADER.size)


def _repeats_ray(file: File) -> bool:
    """Ray Tune copies a trial's results to events. A file of less than 100 bytes has only its version so far."""
    is_rays = b"ray/tune/" in file.start or len(file.start) < 100
    return is_rays and all(file.path.with_name(name).exists() for name in ("result.json", "params.json"))


def _is_event_name(name: str) -> bool:
    return "tfevents" in name and not name.startswith(".") and not name.endswith(".profile-empty")


def _later_files(path: Path) -> list[Path]:
    """TensorBoard reads a folder's files in the order of their names, which begin with a time."""
    if not _is_event_name(path.name):
        return []
    with suppress(OSError):
        return [path.with_name(name) for name in os.listdir(path.parent) if _is_event_name(name) and name > path.name]
    return []


def _training_folder(folder: Path) -> Path:
    """For seed0/PPO_1 that is seed0, unless it holds the events of other trainings too."""
    above = folder
    while _LOG_FOLDER.fullmatch(above.name):
        above = above.parent
    if above == folder or not _SEED.fullmatch(above.name):
        return folder
    with_events = [Path(place) for place, _, names in os.walk(above) if any(map(_is_event_name, names))]
    return above if all(place.is_relative_to(folder) for place in with_events) else folder


class _Restart(NamedTuple):
    """A training resumed at `step`, and takes back what it had logged from there on. None is past the file's end."""

    record: int | None
    step: int


class _Unread(NamedTuple):
    """A record that gives no event. It is a bad line if it is `damaged`."""

    cause: str
    damaged: bool = False


_OVERSIZED = _Unread("records of more than 64 MiB, such as videos, are passed over")
_UNFINISHED = _Unread("its last record is unfinished, and will be read once it is whole")


class _Lines:
    """A line for each record, so that a line's number is its record's."""

    def __init__(self, restarts: list[_Restart]) -> None:
        self.restarts, self.kept = restarts, bytearray()
        self._count = self._offset = 0
        self._scalars = _Scalars()

    def up_to(self, path: Path, count: int) -> Iterator[bytes]:
        """The lines of the first `count` records, but for those that were given before."""
        for index, (event, end) in zip(range(self._count, count), _events(path, self._offset), strict=False):
            self._count, self._offset = index + 1, end
            yield self._line(index, event)

    def _line(self, index: int, event: Any) -> bytes:
        if isinstance(event, _Unread):
            return bad_line(event.cause) if event.damaged else b"\n"
        found = ((printable(value.tag), self._scalars.read(value)) for value in event.summary.value)
        measured = {tag: number for tag, number in found if not isinstance(number, str)}
        if not measured:
            return b"\n"
        if any(event.step >= step and (record is None or index < record) for record, step in self.restarts):
            return point_line(event.step, None, {})  # The line differs from a stored one, and so replaces it.
        return point_line(event.step, nanoseconds(seconds(event.wall_time)), measured)


class _Survey:
    """What must be known before the first line is given. With a `prefix` of the file, it can go on as that grows."""

    def __init__(self) -> None:
        self.prefix: Prefix | None = None
        self.restarts: list[_Restart] = []
        self._records = self._offset = self._values = 0
        self._kinds, self._notes, self._scalars = set[str](), set[str](), _Scalars()
        self._lines = _Lines([])

    @property
    def note(self) -> str | None:
        others = [f"only its scalars are read, and not its {', '.join(sorted(self._kinds))}"] if self._kinds else []
        return "; ".join([*others, *sorted(self._notes)]) or None

    @property
    def size(self) -> int:
        """Of the lines that it keeps. Too many are decoded each time instead."""
        size = self._records + _SCALAR_BYTES * self._values
        return size if self.prefix and size < LIMIT_BYTES // 2 else 0

    def extend(self, path: Path, prefix: Prefix | None = None) -> _Survey:
        """Take in the further records, as far as `prefix` vouches for them."""
        self._notes.discard(_UNFINISHED.cause)
        self.prefix = prefix
        for event, end in _events(path, self._offset):
            if event is _UNFINISHED or end > (prefix.size if prefix else inf):
                self._notes |= {event.cause} if event is _UNFINISHED else set()
                break
            if isinstance(event, _Unread):
                self._notes |= set() if event.damaged else {event.cause}
            elif event.session.status == _SESSION_START:
                self.restarts.append(_Restart(self._records, event.step))
            else:
                self._kinds.update(
                    found for found in map(self._scalars.read, event.summary.value) if type(found) is str
                )
                self._values += len(event.summary.value)
            self._records, self._offset = self._records + 1, end
            # Where damage ends is not certain until a sound record has followed it.
            self.prefix = None if isinstance(event, _Unread) and event.damaged else prefix
        return self

    def text(self, path: Path, restarts: list[_Restart]) -> Callable[[], Generator[bytes]]:
        count = self._records
        if not self.size or self._lines.restarts != restarts:
            self._lines = _Lines(restarts)
        if not self.size:
            return lambda: in_pieces(_Lines(restarts).up_to(path, count))
        kept = self._lines.kept
        for line in self._lines.up_to(path, count):
            kept += line
        return lambda: (bytes(kept[start : start + CHUNK_BYTES]) for start in range(0, len(kept), CHUNK_BYTES))


def _survey(path: Path, memory: Memory | None) -> _Survey:
    if memory is None:
        return _survey_of_version(path, status_of(path))
    survey = memory.take(_Survey, path)
    with open(path, "rb") as raw:
        if raw.peek(2).startswith(_GZIP):
            return _survey(path, None)
        pieces = iter(partial(raw.read, CHUNK_BYTES), b"")
        if survey and survey.prefix and (rest := survey.prefix.rest_of(pieces)):
            prefix = survey.prefix
        else:
            raw.seek(0)
            survey, prefix, rest = _Survey(), Prefix(), iter(partial(raw.read, CHUNK_BYTES), b"")
        for piece in rest:
            prefix.add(piece)
    memory.keep(survey.extend(path, prefix), path, survey.size)
    return survey


@lru_cache(256)
def _survey_of_version(path: Path, status: Status) -> _Survey:
    return _Survey().extend(path)


class _Scalars:
    """Only the first tensor under a tag need say what it is."""

    def __init__(self) -> None:
        self._plugins: dict[bytes, str] = {}

    def read(self, value: Any) -> float | str:
        """The number, or else what kind of thing the value is."""
        if value.HasField("simple_value"):
            return float(value.simple_value)
        for kind in ("images", "histograms", "audio"):
            if value.HasField(kind):
                return kind
        about, tensor = value.metadata, value.tensor
        declared = "scalars" if about.data_class == _SCALAR_CLASS else printable(about.plugin.name)[:40]
        plugin = self._plugins.setdefault(value.tag, declared)
        if plugin not in ("scalars", ""):
            return plugin if plugin.isidentifier() else "other data"
        if tensor.dtype not in _DTYPES or any(dim.size != 1 for dim in tensor.shape.dim):
            return "tensors"
        field, layout = _DTYPES[tensor.dtype]
        content, listed = tensor.content, next(iter(getattr(tensor, field)), 0)
        if not content and field != "halves":
            return float(listed)
        content = content or (listed & 0xFFFF).to_bytes(2, "little")  # Halves are listed as their bits.
        try:
            return float(struct.unpack(f"<{layout}", b"\0\0" * (tensor.dtype == _BFLOAT16) + content)[0])
        except struct.error:
            return "tensors"


def _events(path: Path, offset: int) -> Generator[tuple[Any, int]]:
    """For each record from this offset on, an event or an `_Unread`, and the offset of the next."""
    from google.protobuf.message import DecodeError

    decode = _event_class().FromString
    with open(path, "rb") as raw:
        try:
            for record, end in _records(gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw, offset):
                try:
                    yield record if isinstance(record, _Unread) else decode(record), end
                except DecodeError:
                    yield _Unread("the record is not a TensorBoard event", damaged=True), end
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InvalidValueError(f"the gzip data is damaged or incomplete: {error}") from None


def _records(stream: BufferedIOBase, offset: int) -> Iterator[tuple[bytes | _Unread, int]]:
    from google_crc32c import value as crc32c

    def checksum(data: bytes) -> int:
        crc: int = crc32c(data)
        return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF

    def is_header(header: bytes) -> bool:
        return bool(_HEADER.unpack(header)[1] == checksum(header[:8]))

    def next_header(start: int) -> int:
        """Where the first sound record from here on begins, or the file ends."""
        while True:
            stream.seek(start)
            piece = stream.read(CHUNK_BYTES)
            found = next((match for match in _POSSIBLE_HEADER.finditer(piece) if is_header(match[1])), None)
            if found or len(piece) < CHUNK_BYTES:
                return start + (found.start() if found else len(piece))
            start += CHUNK_BYTES - _HEADER.size

    stream.seek(offset)
    while header := stream.read(_HEADER.size):
        is_whole, data, check = len(header) == _HEADER.size, None, b""
        if is_sound := is_whole and is_header(header):
            size = _HEADER.unpack(header)[0]
            if size <= MAX_RECORD_BYTES:
                data = stream.read(size)
            else:
                stream.seek(offset + _HEADER.size + min(size, 1 << 40))
            check = stream.read(4)
            is_whole = len(check) == 4
        if not is_whole:
            yield _UNFINISHED, offset
            return
        if is_sound and (data is None or int.from_bytes(check, "little") == checksum(data)):
            offset += _HEADER.size + size + 4
            yield _OVERSIZED if data is None else data, offset
        else:
            damage = _Unread(f"the record at byte {offset:,} is damaged: its checksum is wrong", damaged=True)
            offset = stream.seek(next_header(offset + 1))
            yield damage, offset


@cache
def _event_class() -> Any:
    """It is made here because generated code would tie users to one version of protobuf."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file, field_class = descriptor_pb2.FileDescriptorProto(name="events.proto"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, (number, kind) in fields.items():
            label, kind = ("LABEL_REPEATED", kind[0]) if isinstance(kind, list) else ("LABEL_OPTIONAL", kind)
            add = partial(message.field.add, name=field, number=number, label=field_class.Label.Value(label))
            if kind in _MESSAGES:
                add(type=field_class.TYPE_MESSAGE, type_name=f".{kind}")
            else:
                add(type=field_class.Type.Value(f"TYPE_{kind.upper()}"))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))
