"""Checking every byte of the log against its checksums."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from trajstore.errors import reason
from trajstore.log.position import Position
from trajstore.log.reader import list_segments
from trajstore.log.segment import Damage, end_of, read_segment


@dataclass
class Verdict:
    segments: int = 0
    frames: int = 0
    events: int = 0
    torn_tails: int = 0
    problems: list[str] = field(default_factory=list)


def verify_log(folder: Path, projected: Position) -> Verdict:
    """Read the whole log. `projected` is what the tables were built from, all of which it must still hold."""
    verdict = Verdict()
    seen = Position()
    done: set[str] = set()
    while names := sorted(set(list_segments(folder)) - done):  # Again, for what a compaction wrote meanwhile.
        done.update(names)
        for name in names:
            try:
                _verify_segment(folder / name, seen, verdict)
            except FileNotFoundError:
                continue
            except OSError as error:
                verdict.problems.append(f"log/{name}: {reason(error)}")
    if not verdict.problems:  # Damage explains missing frames, and says where.
        verdict.problems += [f"frames {low} to {high} of writer {name} are missing" for name, low, high in seen.gaps()]
        verdict.problems += [
            f"the log has lost frames of writer {name} that are in the tables: its segment was cut short or deleted"
            for name in seen.lacks(projected)
        ]
    return verdict


def _verify_segment(path: Path, seen: Position, verdict: Verdict) -> None:
    size = path.stat().st_size
    verdict.segments += 1
    end = 0
    for item in read_segment(path):
        if isinstance(item, Damage):
            verdict.problems.append(str(item))
            end = size
        else:
            end = end_of(item)
            if seen.add_frame(item.header.writer, item.header.sequence):
                verdict.frames += 1
                verdict.events += len(item.events())
    verdict.torn_tails += end < size
