"""Turning the lines of a dump into rollouts, each stored once.

A rollout is known by its values and by how often its file has had them before, not by its place. So equal lines are
separate rollouts, and a file that is sorted, thinned out or saved in another form adds none. The `LinesRead` events
keep the cursors and the bad lines. They follow the rollouts in the log, so a cursor never vouches for a lost one.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import blake2b, md5

import msgspec
from msgspec.structs import replace

from trajstore import identity
from trajstore.events import Cursor, Event, RolloutWritten, Rows
from trajstore.ingest.formats.shared.rollout_rows import Rollout, RolloutRows
from trajstore.ingest.resume.chains import Block
from trajstore.ingest.resume.versions import ParseAhead, Reading
from trajstore.log.clock import after
from trajstore.record.rollouts import rollout_items
from trajstore.text.lines import printable

_ENTRY_BYTES = 200
_SHARED_UID = "different records have the same uid; the later ones are stored with ~2, ~3 and so on after it"


@dataclass
class Tally:
    """What the lines of a file have had so far, up to the finished line whose chain is `chain`."""

    chain: bytes | None = None
    counts: Counter[bytes] = field(default_factory=Counter)  # By the digest of a line's values.
    contents: dict[str | int, list[bytes]] = field(default_factory=dict)  # The digests under each uid of the file's.

    @property
    def size(self) -> int:
        return _ENTRY_BYTES * (len(self.counts) + len(self.contents))


@dataclass(kw_only=True)
class RolloutReading(Reading):
    """With the `tally` of an earlier pass, a grown file is read from where that ended, and not from its start."""

    emit: Callable[[Event], None]
    tally: Tally = field(default_factory=Tally)
    new_rollouts: int = 0
    corrected_rollouts: int = 0
    _stored: dict[str, tuple[str, int]] | None = None  # The hash and time of each rollout not yet met, by key.
    _path: str = ""
    _had_lines: bool = False
    _is_resumed: bool = False
    _is_opened: bool = False
    _spoils_tally: bool = False  # Whether it has not counted exactly the finished lines.

    def run(self, parse_ahead: ParseAhead | None = None) -> None:
        self._path = printable(self.source.path)
        self._had_lines = self.ledger.extent(self.source.id) > 0
        super().run()
        self.new_rows, self.corrected_rows = self.new_rollouts, self.corrected_rollouts
        self.tally.chain = None if self._spoils_tally else self.end[1]
        if self._stored and self.new_rollouts and not self._is_resumed:
            self.warnings.append(
                "it was overwritten; the rollouts that it no longer has stay in the store until they are retracted"
            )

    def _resume_at(self, cursor: Cursor) -> Cursor | None:
        if cursor.chain == self.tally.chain:
            self._is_resumed = True
            return cursor
        with self.source.open() as pieces:
            has_grown = sum(map(len, pieces)) != cursor.size
        self._spoils_tally = not has_grown
        return None if has_grown else cursor

    def _should_pause(self) -> bool:
        return not self._stored and super()._should_pause()  # A resumed pass would not know the stored ones.

    def _parse(self, block: Block, start: int, end: int) -> Rows:
        rows = super()._parse(block, start, end)
        if not isinstance(rows, RolloutRows):
            return rows
        if block.ordinal + start == 0:
            self.tally = Tally()
        self._spoils_tally |= not block.finished and bool(rows.rollouts)
        for digest, rollout in rows.rollouts.values():
            if (uid := self._uid(digest, rollout.item.get("uid"))) is not None:
                self._store(uid, rollout)
        return Rows(step=rows.step, reward=rows.reward, action_digest=rows.action_digest, bad=rows.bad)

    def _uid(self, digest: bytes, given: str | int | None) -> str | int | None:
        """None for a line that repeats both the uid and the values of an earlier one, as a retried write does."""
        if given is None:
            self.tally.counts[digest] += 1
            return blake2b(b"%d %d %b" % (self.source.id, self.tally.counts[digest], digest), digest_size=8).hexdigest()
        contents = self.tally.contents.setdefault(given, [])
        if digest in contents:
            return None
        contents.append(digest)
        if len(contents) == 1:
            return given
        if _SHARED_UID not in self.warnings:
            self.warnings.append(_SHARED_UID)
        return f"{given}~{len(contents)}"

    def _store(self, uid: str | int, rollout: Rollout) -> None:
        event = self._event(uid, rollout)
        if self._stored is None:
            self._stored = self.ledger.rollouts(self.source) if self._had_lines and not self._is_resumed else {}
        before = self._stored.pop(event.key, None)
        if before is None:
            self.new_rollouts += 1
        elif before[0] == md5(event.item.encode(), usedforsecurity=False).hexdigest():
            return
        else:
            self.corrected_rollouts += 1
            event = replace(event, time_ns=after(before[1]))
        if not self._is_opened:
            self._is_opened = True
            self.emit(rollout_items.opening(self.source.run_id, self.source.run, event.time_ns))
        self.emit(event)

    def _event(self, uid: str | int, rollout: Rollout) -> RolloutWritten:
        item = {"uid": uid, "instance_id": None} | rollout.item | {"uid": uid}
        step = item.get("step")
        if rollout.prompt is not None:
            asked = [self.source.id, step, rollout.prompt]
            group = (identity.digests_of_json([asked])[0] if rollout.is_strict else identity.digest(asked))[:6].hex()
            item["instance_id"] = group if step is None else f"{step}-{group}"
        text = rollout.text if rollout.text and uid == rollout.item["uid"] else None
        if text is None and rollout.is_strict:
            text = msgspec.json.encode(item).decode()
        event = rollout_items.described(item, text, self.source.run_id, time.time_ns())
        return replace(event, trainable=False, source=self._path)
