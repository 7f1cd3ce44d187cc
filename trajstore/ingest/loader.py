"""Loading files into a store. `ingest`, each of its workers and the watcher all do it through a `Loader`."""

from __future__ import annotations

import gc
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec

from trajstore import credentials, identity
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, reason
from trajstore.events import (
    Event,
    FileChecked,
    LinesRead,
    Retracted,
    RunConfigured,
    SourceDescribed,
    Trait,
)
from trajstore.ingest.batches import Batches
from trajstore.ingest.formats import registry
from trajstore.ingest.formats.cloudai.complete import completions
from trajstore.ingest.formats.cloudai.config import Config
from trajstore.ingest.formats.cloudai.configure import configure
from trajstore.ingest.formats.protocol import File, Parser, Run, Sidecars
from trajstore.ingest.formats.shared.memory import Memory
from trajstore.ingest.formats.teams.roles import assign, misfits
from trajstore.ingest.options import NO_OPTIONS, Options
from trajstore.ingest.resume.chains import BlockReader, FileChangedError, chain_id
from trajstore.ingest.resume.copies import Originals
from trajstore.ingest.resume.rollouts import RolloutReading, Tally
from trajstore.ingest.resume.stored import Ledger
from trajstore.ingest.resume.versions import Bookmarks, ParseAhead, Reading
from trajstore.ingest.sources import Source
from trajstore.ingest.summary import IngestSummary, Notice, add_bad_lines, rejections
from trajstore.log.clock import may_change_unseen, status_of
from trajstore.objectives import objective
from trajstore.projection.publisher import Publisher
from trajstore.record.roles import Roles
from trajstore.text.lines import is_already_read_as, printable
from trajstore.values import JsonWriter

EMPTY_FILE = "the file is empty, or ends within its header"
_ATTEMPTS = 3
_GROWING_NS = 24 * 3600 * 10**9  # A file that has not changed for so long is not worth remembering.
_WORK_FACTOR = 4
_DELETED = "it was deleted in the tool that wrote it"


@dataclass
class Loaded:
    """The new rows of a file by the name of their run, and whether the loading ended before the file did."""

    new_rows: Counter[str] = field(default_factory=Counter)
    paused: bool = False


class _Inner(list[int]):
    """The sources that were last found in a file. Asking the store for them in mid-turn would cost a publish."""


class _Turn:
    """The time for one file. Finding where to go on is repeated after a pause, so it must stay a small part of it."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._started = seconds, time.monotonic()
        self._first_s: float | None = None

    def is_over(self) -> bool:
        spent = time.monotonic() - self._started
        self._first_s = self._first_s or spent
        return spent >= max(self._seconds, _WORK_FACTOR * self._first_s)


class Loader:
    """After a `StorageError`, make a new loader: it reads from the store what was really written.

    With `hold_tail`, files are expected to grow: a half-written last line waits until it is finished, and what was
    decoded is remembered. Without `publish`, the caller publishes.
    With `only_new`, the caller knows that the store has nothing of these files, so no query is made.
    """

    def __init__(
        self, engine: Engine, *, hold_tail: bool = False, publish: bool = True, only_new: bool = False
    ) -> None:
        self._engine = engine
        self._hold_tail = hold_tail
        self._only_new = only_new
        publisher = Publisher(engine.layout.root, lambda: engine.projection) if publish else None
        self._batches = Batches(engine.writer, publisher)
        self._memory = Memory()
        # These belong to the call of `load` that is running.
        self._summary = IngestSummary()
        self._progress: Callable[[int], None] | None = None
        self._parse_ahead: ParseAhead | None = None
        self._turn: _Turn | None = None
        self._loaded = Loaded()

    @cached_property
    def _ledger(self) -> Ledger:
        if self._only_new or not self._engine.layout.has_events():
            return Ledger(self._query, 0, blank=True)
        return self._read_ledger(None)

    def _read_ledger(self, only: Sequence[int] | None) -> Ledger:
        self._engine.projection.refresh()
        return Ledger(self._query, self._engine.projection.damage_noticed_at(), only)

    def _query(self, sql: str, parameters: Sequence[object]) -> list[tuple[Any, ...]]:
        self.flush()
        return self._engine.rows(sql, parameters)

    def expect(self, sources: Sequence[Source], *, only: bool = False) -> None:
        """Name the files that come next, so that one query can serve many.

        With `only`, no others will come, and the store is asked again, as other processes may have read them.
        """
        if only:
            inner = [one for source in sources for one in self._memory.peek(_Inner, source.id) or ()]
            self._ledger = self._read_ledger([*(source.id for source in sources), *inner])
        self._ledger.expect(source.id for source in sources)

    def is_new_trajectory(self, source: Source) -> bool:
        return source.in_iteration_folder and not self._ledger.heads(source.id)

    def has_lines(self, source: Source) -> bool:
        return self._ledger.extent(source.id) > 0

    def load(
        self,
        source: Source,
        summary: IngestSummary,
        progress: Callable[[int], None] | None = None,
        parse_ahead: ParseAhead | None = None,
        *,
        pause_after_s: float | None = None,
    ) -> Loaded:
        """Store what is new in a file. One that cannot be read is named in the summary, and stops nothing else.

        `progress` is told how many of the file's bytes are done. With `pause_after_s`, the rest of a long file is left
        for the next call.
        """
        self._summary, self._progress, self._parse_ahead = summary, progress, parse_ahead
        self._turn, self._loaded = None if pause_after_s is None else _Turn(pause_after_s), Loaded()
        summary.files += 1
        self._attempt(source)
        return self._loaded

    def _attempt(self, source: Source) -> None:
        for _ in range(_ATTEMPTS):
            try:
                with _tuned_for_bulk():
                    return self._load(source)
            except FileChangedError:
                continue
            except (OSError, InvalidValueError) as error:
                return self._problem(source.path, error)
            finally:
                self._ledger.release(source.id)
        return self._problem(source.path, InvalidValueError("it keeps being rewritten while it is read"))

    def _problem(self, path: Path, error: Exception) -> None:
        self._summary.problems.append(Notice(printable(path), reason(error)))

    def _load(self, source: Source) -> None:
        path, problems = printable(source.path), len(self._summary.problems)
        if source.url:
            self._read_runs(File(source), None)
            return
        source = source._replace(encoding=self._encoding(source))
        if importer := registry.importer_of(File(source)):
            self.flush()  # An importer queries the store, and would wait for a publication that is waiting for more.
            self._summary._imported.append((importer, source.path))
            registry.ask(importer, importer.load, File(source), self._engine, self._summary)
            return
        # The statuses are taken before any content is read, so a change during the reading shows next time.
        started = time.time_ns()
        files = {source.path.name: status_of(source.path)}
        if sidecars := registry.sidecars(source, self._problem):
            files |= sidecars.statuses
        else:
            others = filter(Path.exists, registry.companions(source.path))
            files |= {os.path.relpath(other, source.path.parent): status_of(other) for other in others}
            # Earlier versions remembered them for each file alone.
            known = (self._ledger.settings.get((key, "read_options")) for key in (_options_id(source), source.run_id))
            stored = Options.from_json(next(filter(None, known), None))
            source = source._replace(options=source.options.over(stored))
        manner = self._ledger.manners.get(source.id)
        if source.options.reward and manner and Trait.ROLLOUTS in (manner.traits or ""):
            self._summary.warnings.append(Notice(path, "it is stored as rollouts, so --reward does not apply to it"))
            source = source._replace(options=NO_OPTIONS)
        seen = repr(
            (sorted(files.items()), [source.encoding] if source.encoding else [], source.options, Parser.reading)
        )
        signature = blake2b(seen.encode(), digest_size=16).digest()
        racy = any(may_change_unseen(status, started) for status in files.values())
        if self._ledger.signatures.get(path) == signature:
            self._summary.unchanged_files += 1
            return

        was_stored, before = self.has_lines(source), self._ledger.settings.get((source.run_id, "encoding"))
        if source.encoding and not was_stored:
            self._set(source.run_id, "encoding", source.encoding)
        may_grow = self._hold_tail and any(started - status[2] < _GROWING_NS for status in files.values())
        file = File(source, self._memory if may_grow else None)
        read_all = self._read_runs(file, sidecars if sidecars and sidecars.statuses else None)
        if source.encoding and was_stored and source.encoding != before:
            self._retract_misread(source._replace(encoding=before), source)
            self._set(source.run_id, "encoding", source.encoding)
        if read_all and len(self._summary.problems) == problems and not racy:
            self._emit(FileChecked(time_ns=time.time_ns(), path=path, source=source.id, signature=signature))
            self._ledger.signatures[path] = signature

    def _encoding(self, source: Source) -> str | None:
        """The one that was named now or earlier. Converting a file that is stored correctly would double its rows."""
        stored = self._ledger.settings.get((source.run_id, "encoding"))
        if not source.encoding or (
            not stored and self.has_lines(source) and is_already_read_as(source.path, source.encoding)
        ):
            return stored
        return source.encoding

    def _retract_misread(self, before: Source, now: Source) -> None:
        """The file has been read again in another encoding, so the trials of its first reading must not count too."""

        def chains(file: Source) -> set[int]:
            runs = (self._with_options(file, run) for run in registry.runs_in(File(file)))
            return {chain_id(chain) for run in runs for block in BlockReader(*run) for chain in block.chains}

        gone, reason = chains(before) - chains(now), f"its file was read again as {now.encoding}"
        query = "SELECT chain, trial FROM internal.current_lines WHERE source = ? AND reason IS NULL AND NOT superseded"
        trials = [trial for chain, trial in self._query(query, [now.id]) if chain in gone]
        for trial in trials:
            self._emit(Retracted(time_ns=time.time_ns(), run_id=now.run_id, trial=trial, reason=reason))
        if trials:
            message = f"the {len(trials):,} of its trials that were stored in another encoding are now retracted"
            self._summary.warnings.append(Notice(printable(now.path), message))

    def _read_runs(self, file: File, sidecars: Sidecars | None) -> bool:
        """Returns whether the file was read to its end."""
        runs = registry.runs_in(file)
        notes = [run.parser.note for run in runs] or [EMPTY_FILE]
        self._summary.warnings += [Notice(printable(file.path), note) for note in notes if note]
        self._ledger.include(run.source.id for run in runs)
        if file.memory and (inner := _Inner(run.source.id for run in runs if run.source.id != file.source.id)):
            file.memory.keep(inner, file.source.id, 40 * len(inner))
        for run in runs:
            self._follow_deletion(run)
        copies = len(self._summary._copies)
        kept = (run for run in runs if not run.parser.is_deleted)
        readings = [self._read(self._with_options(file.source, self._placed(run)), sidecars) for run in kept]
        # A copy is looked at every time, because its later files may show that it is another training after all.
        is_copy = len(self._summary._copies) > copies
        return bool(runs) and not is_copy and not any(reading.held_tail or reading.paused for reading in readings)

    def _placed(self, run: Run) -> Run:
        """A dump that was moved or copied goes to the run that has its rollouts."""
        if run.parser.kind != "rollouts":
            return run
        placed = self._originals.as_original(run, self._ledger)
        placed.parser.setting = placed.source.run_id  # Dumps of one name are not one experiment.
        if placed is not run:
            self._summary._copies.append((run.source.path, placed.source.id))
            message = f"taken for a copy of the stored run {placed.source.run}, to which only new rollouts are added"
            self._summary.warnings.append(Notice(printable(run.source.path), message))
        return placed

    @cached_property
    def _originals(self) -> Originals:
        return Originals(self._query if self._engine.layout.has_events() else None)

    def _follow_deletion(self, run: Run) -> None:
        source, parser = run
        if parser.is_deleted is None or not self.has_lines(source):
            return
        if parser.is_deleted != (source.run_id in self._deleted_runs):
            self._deleted_runs ^= {source.run_id}
            undo = not parser.is_deleted
            self._emit(Retracted(time_ns=time.time_ns(), run_id=source.run_id, reason=_DELETED, undo=undo))

    @cached_property
    def _deleted_runs(self) -> set[str]:
        return {row[0] for row in self._query("SELECT run_id FROM internal.retracted WHERE reason = ?", [_DELETED])}

    def _with_options(self, file: Source, run: Run) -> Run:
        """Remember what is known of the run as a whole. With other chosen columns, the lines are other rows."""
        source, parser = run
        direction, objectives = parser.direction or file.options.direction, parser.objectives
        had_direction = (source.run_id, "direction") in self._ledger.settings
        if parser.uses_options and file.options.reward and had_direction and not objectives:
            objectives = (objective(file.options.reward, direction),)  # What is stored may be of another reward.
            direction = objectives[0].direction
        if parser.kind == "trials" and direction:
            self._set(source.run_id, "direction", direction)
        if objectives:
            self._set(source.run_id, "objectives", msgspec.json.encode(objectives).decode())
        if parser.tags or (parser.tags is not None and (source.run_id, "tags") in self._ledger.settings):
            self._set(source.run_id, "tags", credentials.mask_json(JsonWriter().write(parser.tags).decode()))
        if parser.uses_options and any(file.options):
            self._set(_options_id(file), "read_options", file.options.to_json())
        if not parser.uses_options or source.id != file.id:  # One of several runs in a file describes itself.
            return run
        salt = parser.header + file.options._replace(direction=None).to_json().encode()
        return Run(source._replace(salt=salt), parser)

    def _set(self, run_id: str, name: str, value: str) -> None:
        if self._ledger.settings.get((run_id, name)) != value:
            self._ledger.settings[run_id, name] = value
            setting: dict[str, Any] = {name: value}
            self._emit(RunConfigured(time_ns=time.time_ns(), run_id=run_id, **setting))

    def _read(self, run: Run, sidecars: Sidecars | None) -> Reading:
        (source, parser), summary = run, self._summary
        is_new = not self._ledger.heads(source.id)
        sidecars = sidecars if parser.kind == "trials" else None
        if sidecars:  # The file is read once more for them, to see whether it has changed meanwhile.
            source = source._replace(text=None)
        reading = Reading(source, parser, self._ledger, self._emit, bool(sidecars), self._hold_tail)
        key = (source.id, parser.header, source.salt)
        if parser.kind == "rollouts":
            tally = self._memory.take(Tally, key) or Tally()
            reading = RolloutReading(
                source, parser, self._ledger, emit=self._emit, hold_tail=self._hold_tail, tally=tally
            )
        reading.bookmarks = self._memory.take(Bookmarks, key) or Bookmarks()
        reading.is_time_up = self._turn.is_over if self._turn else None
        try:
            reading.run(self._parse_ahead if parser.kind == "trials" else None)
        finally:
            summary.new_rows += reading.new_rows
            self._loaded.new_rows[source.run] += reading.new_rows
            summary.corrected_rows += reading.corrected_rows
            summary.new_steps += reading.new_rows if parser.kind in ("steps", "episodes") else 0
            summary.warnings += [Notice(printable(source.path), message) for message in reading.warnings]
        self._loaded.paused |= reading.paused
        if isinstance(reading, RolloutReading):
            summary.new_rollouts += reading.new_rows
            if self._hold_tail:
                self._memory.keep(reading.tally, key, reading.tally.size)
        elif self._hold_tail and len(reading.bookmarks) > 1:
            self._memory.keep(reading.bookmarks, key)
        for event in sidecars.events(reading, is_new=is_new) if sidecars else ():
            self._emit(event)
        return reading

    def _emit(self, event: Event) -> None:
        self._batches.add(event)
        if isinstance(event, LinesRead):
            add_bad_lines(self._summary, rejections(event.path, event.lines, event.rows))
            if event.kind == "rollouts":
                self._originals.note(event)
            if self._progress:
                self._progress(event.cursor.size)
        elif isinstance(event, SourceDescribed) and event.bad_lines:
            self._summary._bad_sidecars += 1

    def configure(self, config: Config, run_ids: Collection[str] | None, summary: IngestSummary) -> None:
        """Apply --config, --system and --label to these runs, or with None to all runs of those scenarios."""
        summary.warnings += [Notice(printable(path), message) for path, message in config.warnings]
        for event in configure(self._query, config, run_ids, lambda *notice: summary.warnings.append(Notice(*notice))):
            self._batches.add(event)
            summary.configured_runs += 1

    def complete_recorded_trials(self) -> None:
        """Give the trials that an earlier launcher recorded what their folders have shown."""
        for event in completions(self._query):
            self._batches.add(event)

    def assign_roles(self, roles: Roles, sources: Collection[int] | None, summary: IngestSummary) -> None:
        """From now on, score the step logs among these sources by this table. None stands for all stored ones."""
        events, run_ids = assign(self._query, roles, sources)
        for event in events:
            self._batches.add(event)
        summary.configured_runs += len(run_ids)
        summary.warnings += misfits(self._query, run_ids)

    def flush(self) -> None:
        """Put everything loaded so far on disk."""
        self._batches.flush()

    def close(self) -> None:
        self._batches.close()


def _options_id(file: Source) -> str:
    """The run id under which the file's options are remembered."""
    folder = registry.options_folder(file.path)
    return identity.run_id("options", printable(folder)) if folder else file.run_id


@contextmanager
def _tuned_for_bulk() -> Iterator[None]:
    """Decoding makes millions of short-lived containers and no cycles, so frequent collections waste a tenth.

    The thread that publishes needs the interpreter briefly around each SQL statement, and must not wait long for it.
    """
    thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.set_threshold(100_000, *thresholds[1:])
    sys.setswitchinterval(0.0002)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)
