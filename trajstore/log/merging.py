"""Merging stores: the contents of their saved files first, and then their events."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from trajstore.errors import InvalidValueError
from trajstore.log import clashes, packs
from trajstore.log.contents import ContentError, Contents
from trajstore.log.disk import Disk
from trajstore.log.frames import Frame
from trajstore.log.layout import Layout
from trajstore.log.references import References
from trajstore.log.segment import read_segment

_NAMED_CLASHES = 10


@dataclass
class Merged:
    events: int = 0
    files: int = 0
    damage: list[str] = field(default_factory=list)
    joined: list[clashes.Clash] = field(default_factory=list)


def merge(layout: Layout, others: list[Layout], disk: Disk, *, join: bool = False) -> Merged:
    """Copy what this store lacks, or has only in a damaged copy. The other stores are only read, and may be in use.

    Without `join`, nothing is copied if runs with different settings would become one.
    """
    packs.check_stores(others)
    joined = clashes.find(layout, others)
    if joined and not join:
        raise InvalidValueError(_refusal(joined))
    carrier = _Carrier(layout, others, disk)
    carrier.contents.remove_leftovers()
    frames = packs.merge(layout, others, disk, carrier.carry_for)
    with packs.storage_errors("merge into", layout):
        carrier.carry()  # An earlier merge may have brought the events without their content.
    failed = {digest: error for digest, error in carrier.failed.items() if digest not in carrier.present}

    def check(digest: str) -> None:
        if digest in failed:
            raise failed.pop(digest)
        carrier.contents.open(digest).close()

    lacking = list(carrier.references.problems(carrier.contents, check))
    return Merged(frames.events, carrier.copied, [*frames.damage, *lacking, *map(str, failed.values())], joined)


def _refusal(found: list[clashes.Clash]) -> str:
    lines = [f"  {clash.run!r} has {clash.difference}" for clash in found[:_NAMED_CLASHES]]
    lines += [f"  and {len(found) - _NAMED_CLASHES:,} more"] * (len(found) > _NAMED_CLASHES)
    return "\n".join(
        [
            "nothing was merged, because these runs would each become one run, whose results cannot be compared:",
            *lines,
            f"To merge the other runs, run `trajstore copy NEW --store OTHER --without {found[0].run_id}` "
            "and merge NEW. To join them for good, give --join.",
        ]
    )


class _Carrier:
    """Copies content just before each pack is published.

    The pack's frames have been read by then, so all that they name is found, even if a store is still being written.
    """

    def __init__(self, layout: Layout, others: list[Layout], disk: Disk) -> None:
        self.contents = Contents(layout, disk)
        self.references = References()
        self.present: set[str] = set()
        self.failed: dict[str, ContentError] = {}
        self.copied = 0
        self._others = [Contents(other, disk) for other in others]
        self._tried: set[Path] = set()

    def carry_for(self, pack: Path) -> None:
        for frame in read_segment(pack):
            if isinstance(frame, Frame):
                self.references.note(frame.events())
        self.carry()

    def carry(self) -> None:
        for other in self._others:
            for digest in other.hashes():
                if digest not in self.present and other.path(digest) not in self._tried:
                    self._tried.add(other.path(digest))
                    try:
                        self._copy(other, digest)
                    except ContentError as error:
                        self.failed[digest] = error
        if self.present:
            self.contents.sync()

    def _copy(self, other: Contents, digest: str) -> None:
        if not self.contents.has(digest):
            with other.open(digest) as file:
                if not self.contents.add(file, digest):
                    raise other.damaged(digest)
            self.copied += 1
        self.present.add(digest)
