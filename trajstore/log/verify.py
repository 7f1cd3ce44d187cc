"""Checking every byte of the log, and of the content that it names, against its checksums."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from trajstore.errors import reason
from trajstore.log.contents import Contents
from trajstore.log.position import Position
from trajstore.log.reader import list_segments
from trajstore.log.references import References
from trajstore.log.segment import Damage, end_of, read_segment


@dataclass
class VerifyReport:
    segments: int = 0
    frames: int = 0
    events: int = 0
    torn_tails: int = 0
    files: int = 0
    file_bytes: int = 0
    problems: list[str] = field(default_factory=list)


def verify_log(folder: Path, projected: Position, references: References | None = None) -> VerifyReport:
    """Check the whole log, and that it still holds every frame of `projected`, the position that the tables reflect.

    `references` collects the content that its events name.
    """
    references = references or References()
    report = VerifyReport()
    seen = Position()
    done: set[str] = set()
    while names := sorted(set(list_segments(folder)) - done):  # Repeat, in case a compaction wrote a new pack.
        done.update(names)
        for name in names:
            try:
                _verify_segment(folder / name, seen, report, references)
            except FileNotFoundError:
                continue
            except OSError as error:
                report.problems.append(f"log/{name}: {reason(error)}")
    if not report.problems:  # Damage already explains any missing frames, and gives their location.
        report.problems += lost_frames(seen, projected)
    return report


def lost_frames(seen: Position, projected: Position) -> list[str]:
    """Describe the frames that a log lacks, although it has later ones or the tables were made from them."""
    gaps = [f"frames {low} to {high} of writer {name} are missing" for name, low, high in seen.gaps()]
    return gaps + [
        f"the log has lost frames of writer {name} that are in the tables: its segment was cut short or deleted"
        for name in seen.lacks(projected)
    ]


def verify_contents(contents: Contents, references: References, report: VerifyReport) -> None:
    def check(digest: str) -> None:
        report.file_bytes += contents.check(digest)
        report.files += 1

    report.problems += references.problems(contents, check)


def _verify_segment(path: Path, seen: Position, report: VerifyReport, references: References) -> None:
    size = path.stat().st_size
    report.segments += 1
    end = 0
    for item in read_segment(path):
        if isinstance(item, Damage):
            report.problems.append(str(item))
            end = size
        else:
            end = end_of(item)
            if seen.add_frame(item.header.writer, item.header.sequence):
                report.frames += 1
                report.events += len(events := item.events())
                references.note(events)
    report.torn_tails += end < size
