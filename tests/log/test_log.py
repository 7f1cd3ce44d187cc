"""The log's promises: a cut costs only the torn frame, and damage is found and costs only the damaged one."""

import errno
import json
import random
from zlib import crc32

import pytest
from helpers import cli
from hypothesis import given
from hypothesis import strategies as st

from trajstore import Store
from trajstore.errors import NewerFormatError, StorageError
from trajstore.events import RunConfigured
from trajstore.log import frames
from trajstore.log.disk import Disk
from trajstore.log.position import Position
from trajstore.log.reader import LogReader
from trajstore.log.segment import end_of, read_segment
from trajstore.log.verify import verify_log
from trajstore.log.writer import LogWriter

NAMES = ["a", "b", "c"]


def event(name):
    return RunConfigured(time_ns=1, run_id=name)


def names_in(reader):
    return [item.run_id for frame in reader.frames() for item in frame.events()]


def read(log):
    return names_in(LogReader(log, Position()))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def log(tmp_path):
    return tmp_path / ".trajstore" / "log"


@pytest.fixture
def segment(log):
    """Three frames of one event each, the second compressed, and the closing frame."""
    writer = LogWriter(log, Disk())
    for name in NAMES:
        writer.append([event(name)], compress=name == "b")
    writer.close()
    (path,) = log.iterdir()
    return path


def test_a_log_cut_at_any_byte_gives_its_whole_frames(log, segment):
    data, ends = segment.read_bytes(), [end_of(frame) for frame in read_segment(segment)]
    for size in range(len(data) + 1):
        segment.write_bytes(data[:size])
        assert read(log) == [name for name, end in zip(NAMES, ends, strict=False) if end <= size]
        report = verify_log(log, Position())
        assert (report.problems, report.torn_tails) == ([], size not in [0, *ends])


def test_a_segment_that_grows_byte_by_byte_gives_each_frame_once(log, segment):
    data, reader, seen = segment.read_bytes(), LogReader(log, Position()), []
    for size in range(len(data) + 1):
        segment.write_bytes(data[:size])
        seen += names_in(reader)
    assert seen == NAMES
    assert reader.position.finished == {segment.name}


@pytest.mark.parametrize("mask", [0x01, 0x80, 0xFF])
def test_any_flipped_byte_is_found_and_costs_only_its_frame(log, segment, mask):
    data = segment.read_bytes()
    for number, frame in enumerate(list(read_segment(segment))):
        for index in range(frame.offset, end_of(frame)):
            segment.write_bytes(data[:index] + bytes([data[index] ^ mask]) + data[index + 1 :])
            (problem,) = verify_log(log, Position()).problems
            assert problem.startswith(f"log/{segment.name} at offset {frame.offset}:")
            assert read(log) == NAMES[:number] + NAMES[number + 1 :]


def test_the_verify_command_names_file_and_offset(segment):
    assert cli("verify").stdout == "ok: 3 events in 1 segment\n"
    second = list(read_segment(segment))[1]
    data = bytearray(segment.read_bytes())
    data[end_of(second) - 1] ^= 1
    segment.write_bytes(data)
    assert f"log/{segment.name} at offset {second.offset}" in cli("verify", status=1).stderr


def test_zeros_that_a_power_cut_left_are_not_damage(log, segment):
    first = next(read_segment(segment))
    segment.write_bytes(segment.read_bytes()[: end_of(first)] + bytes(4096))
    assert read(log) == ["a"]
    assert verify_log(log, Position()).problems == []


def test_verify_misses_frames_that_were_projected_and_then_cut_off(log, segment):
    reader = LogReader(log, Position())
    assert names_in(reader) == NAMES
    segment.write_bytes(segment.read_bytes()[:100])
    (problem,) = verify_log(log, reader.position).problems
    assert "lost frames" in problem


def test_a_copied_segment_adds_nothing(log, segment):
    (log / "copy.seg").write_bytes(segment.read_bytes())
    assert read(log) == NAMES


def test_a_link_to_a_missing_segment_is_named(log, segment):
    (log / "elsewhere.seg").symlink_to("unmounted")
    with pytest.raises(StorageError, match=r"elsewhere\.seg"):
        read(log)


class TearingDisk(Disk):
    failure = None

    def write(self, fd, data):
        failure, self.failure = self.failure, None
        super().write(fd, data[:30] if failure else data)
        if failure:
            raise failure


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_torn_tail_is_never_appended_to(log, failure):
    disk = TearingDisk()
    writer = LogWriter(log, disk)
    writer.append([event("a")])
    disk.failure = failure
    with pytest.raises((StorageError, KeyboardInterrupt)):
        writer.append([event("torn")])
    writer.append([event("b")])
    disk.failure = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        writer.close()
    writer.append([event("c")])
    writer.close()
    assert sorted(read(log)) == NAMES
    report = verify_log(log, Position())
    assert (report.problems, report.segments, report.torn_tails) == ([], 3, 2)


@given(st.lists(st.integers(0, 30)), st.lists(st.integers(0, 30)), st.randoms())
def test_a_position_is_the_set_of_frames_seen(numbers, others, chance: random.Random):
    position, other, seen, saved = Position(), Position(), set(), []
    for number in numbers:
        assert position.add_frame(b"w", number) == (number not in seen)
        seen.add(number)
        if chance.random() < 0.3:
            saved += position.take_changes()
    restored = Position()
    restored.restore(saved + position.take_changes())
    for number in others:
        other.add_frame(b"w", number)
    for candidate in (position, position.copy(), restored):
        missing = [number for _, low, high in candidate.gaps() for number in range(low, high + 1)]
        assert missing == sorted(set(range(max(seen, default=0))) - seen)
        assert bool(candidate.lacks(other)) == bool(set(others) - seen)


@pytest.mark.parametrize("command", [["sql", "from trials"], ["ingest", "."], ["rebuild"]])
def test_a_newer_store_is_refused_untouched(log, segment, command):
    (log.parent / "format.json").write_text(json.dumps({"format_version": frames.FORMAT_VERSION + 1}))
    before = contents(log.parent)
    assert "upgrade trajstore" in cli(*command, status=1).stderr
    assert contents(log.parent) == before


def test_a_newer_log_copied_alone_is_refused_untouched(log):
    body = b"in a codec of the future"
    header = frames.Header(
        frames.MAGIC, frames.FORMAT_VERSION + 1, frames.ZSTD, bytes(16), 0, len(body), 9, crc32(body)
    )
    frame = frames.Frame(header, body, "new.seg", 0)
    log.mkdir(parents=True)
    (log / "new.seg").write_bytes(frame.to_bytes())
    before = contents(log.parent)
    with pytest.raises(NewerFormatError, match=r"new\.seg"):
        Store(log.parent)
    assert contents(log.parent) == before
    with pytest.raises(NewerFormatError):
        frame.events()
