"""The values of MLflow's metrics. A watcher keeps them, and takes in only those that a file or a table has gained."""

from __future__ import annotations

import marshal
import sys
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from trajstore.ingest.formats.shared.curves import bad_line, in_pieces, point_line
from trajstore.ingest.formats.shared.memory import Memory, Prefix
from trajstore.ingest.formats.shared.sqlite_changes import FollowedTable, snapshot
from trajstore.ingest.formats.shared.tables import nanoseconds, seconds
from trajstore.text.lines import open_text, printable

_Point = tuple[int, int, str, float]  # The time in milliseconds, the step, the metric and its value.
_order = itemgetter(0, 1, 2)
_PIECE_POINTS = 2000
_PIECE_BYTES = 300  # What is kept of a piece besides its points and lines.
_COLUMNS = "run_uuid, coalesce(timestamp, 0), step, key, value, is_nan"


class _Piece(NamedTuple):
    last: _Point
    points: bytes  # Packed, they take a fifth of the memory.
    lines: bytes


class History:
    """A run's values as lines, in the order of time. `latest` has each metric's greatest step, time and value."""

    def __init__(self) -> None:
        self.latest: dict[str, tuple[int, int, float]] = {}
        self.damage: list[str] = []
        self._pieces: list[_Piece] = []

    @property
    def size(self) -> int:
        return sum(_PIECE_BYTES + len(piece.points) + len(piece.lines) for piece in self._pieces)

    def add(self, points: list[_Point]) -> None:
        for time_ms, step, name, value in points:
            if name not in self.latest or (step, time_ms, value) > self.latest[name]:
                self.latest[name] = step, time_ms, value
        earliest, later = min(map(_order, points), default=None), []
        while earliest and self._pieces and _order(self._pieces[-1].last) > earliest:
            later.append(self._pieces.pop().points)
        points = sorted(
            [*(point for packed in reversed(later) for point in marshal.loads(packed)), *points], key=_order
        )
        for start in range(0, len(points), _PIECE_POINTS):
            part = points[start : start + _PIECE_POINTS]
            lines = (point_line(step, nanoseconds(in_seconds(ms)), {name: value}) for ms, step, name, value in part)
            self._pieces.append(_Piece(part[-1], marshal.dumps(part), b"".join(lines)))

    def text(self) -> Generator[bytes]:
        yield from (piece.lines for piece in self._pieces)
        yield from in_pieces(map(bad_line, self.damage))


def in_seconds(milliseconds: Any) -> float | None:
    try:
        return seconds(int(milliseconds) / 1000)
    except (TypeError, ValueError, OverflowError):
        return None


@dataclass
class _MetricFile:
    done: Prefix | None = field(default_factory=Prefix)  # None once a line was taken that may yet go on.
    lines: int = 0
    damage: list[str] = field(default_factory=list)

    def new_points(self, metric: str, path: Path, *, is_running: bool) -> list[_Point] | None:
        """None if the file has not only grown."""
        points = []
        with open_text(path) as pieces:
            if self.done is None or (rest := self.done.rest_of(pieces)) is None:
                return None
            for chunk in self.done.read_on(rest):
                if not chunk.finished:
                    if is_running:
                        break
                    self.done = None
                for line in chunk.lines:
                    self.lines += 1
                    try:
                        time_ms, value, step, *_ = *line.split(), b"0"  # The first versions wrote no step.
                        points.append((int(time_ms), int(step), metric, float(value)))
                    except ValueError:
                        cause = f"expected time, value and step, found {printable(line[:60])!r}"
                        self.damage += [f"metrics/{metric}, line {self.lines}: {cause}"] if line.strip() else []
        return points


@dataclass
class _Folder:
    history: History = field(default_factory=History)
    files: dict[str, _MetricFile] = field(default_factory=lambda: defaultdict(_MetricFile))

    def catch_up(self, paths: Mapping[str, Path], *, is_running: bool) -> bool:
        """False if the files must be read from their start instead."""
        found = [self.files[name].new_points(name, path, is_running=is_running) for name, path in paths.items()]
        if None in found or self.files.keys() != paths.keys():
            return False
        self.history.add([point for points in found for point in points or ()])
        self.history.damage = [cause for name in paths for cause in self.files[name].damage]
        return True


def of_folder(folder: Path, paths: Mapping[str, Path], memory: Memory | None, *, is_running: bool) -> History:
    """The values of one run, from the file of each of its metrics."""
    kept = memory.take(_Folder, folder) if memory else None
    if kept is None or not kept.catch_up(paths, is_running=is_running):
        kept = _Folder()
        kept.catch_up(paths, is_running=is_running)
    if memory:
        memory.keep(kept, folder, kept.history.size)
    return kept.history


@dataclass
class _Database:
    histories: dict[str, History] = field(default_factory=lambda: defaultdict(History))
    table: FollowedTable | None = None

    def catch_up(self, path: Path) -> bool:
        """False if the table must be read from its start instead."""
        points = defaultdict(list)
        with snapshot(path) as now:  # It keeps MLflow from writing, so the lines are written afterwards.
            rows: Iterable[tuple[Any, ...]]
            if self.table:
                rows = (row for _, row in self.table.new_rows(now))
            else:
                rows = now.database.execute(f"SELECT {_COLUMNS} FROM metrics ORDER BY rowid")
            for run_id, time_ms, step, name, value, is_nan in rows:
                points[run_id].append((time_ms, step, sys.intern(str(name)), float("nan") if is_nan else value))
        if self.table and self.table.lost:
            return False
        while points:
            run_id, own = points.popitem()
            self.histories[run_id].add(own)
        return True


def of_database(path: Path, memory: Memory | None) -> Mapping[str, History]:
    """The values of each run that has any, by its id."""
    kept = memory.take(_Database, path) if memory else None
    if kept is None or not kept.catch_up(path):
        kept = _Database(table=FollowedTable("metrics", _COLUMNS) if memory else None)
        kept.catch_up(path)
    if memory and kept.table:
        memory.keep(kept, path, kept.table.size + sum(history.size for history in kept.histories.values()))
    return kept.histories
