"""Loading sources into a store. `ingest`, each of its workers and the watcher all do it through one of these."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from trajstore.engine import Engine
from trajstore.events import Event, LinesRead, SourceDescribed
from trajstore.ingest import lookahead
from trajstore.ingest.batches import Batches
from trajstore.ingest.formats import manifest
from trajstore.ingest.formats.cloudai.complete import completions
from trajstore.ingest.formats.cloudai.config import Config
from trajstore.ingest.formats.cloudai.configure import configure
from trajstore.ingest.formats.safactory import database as safactory
from trajstore.ingest.formats.teams.roles import assign, misfits
from trajstore.ingest.loader import Loader
from trajstore.ingest.recognition import is_manifest
from trajstore.ingest.resume.stored import Ledger
from trajstore.ingest.sources import Source, size_of
from trajstore.ingest.summary import BAD_LINES_SHOWN, IngestSummary, Notice
from trajstore.projection.publisher import Publisher
from trajstore.record.roles import Roles
from trajstore.text.lines import printable


class IngestSession:
    """After a `StorageError` the session is spent: a new one reads from the store what was really written.

    With `hold_tail`, half-written last lines wait. Without `publish`, the caller sees to publishing.
    With `only_new`, the caller knows that the store has nothing of the sources, and it is not asked.
    """

    def __init__(
        self, engine: Engine, *, hold_tail: bool = False, publish: bool = True, only_new: bool = False
    ) -> None:
        self._engine = engine
        self._hold_tail = hold_tail
        self._only_new = only_new
        self._publisher = Publisher(engine.layout.root, lambda: engine.projection) if publish else None
        self._batches = Batches(engine.writer, self._publisher)
        self._lookahead = lookahead.Lookahead()

    @cached_property
    def _ledger(self) -> Ledger:
        if self._only_new or not self._engine.layout.has_events():
            return Ledger(self._query, 0, blank=True)
        return self._read_ledger(None)

    def _read_ledger(self, only: Sequence[int] | None) -> Ledger:
        self._engine.projection.refresh()
        return Ledger(self._query, self._engine.projection.damage_noticed_at(), only)

    def narrow(self, sources: Sequence[Source]) -> None:
        """Load only these from now on, starting from what the store holds now: others may have read them too."""
        self._ledger = self._read_ledger([source.id for source in sources])
        self.expect(sources)

    def _query(self, sql: str, parameters: Sequence[object]) -> list[tuple[Any, ...]]:
        self.flush()
        return self._engine.rows(sql, parameters)

    def expect(self, sources: Sequence[Source]) -> None:
        self._ledger.expect(source.id for source in sources)

    def is_new_trajectory(self, source: Source) -> bool:
        return source.in_iteration_folder and not self._ledger.heads(source.id)

    def parse_ahead(self, sources: Sequence[Source]) -> None:
        """Parse the new trajectory files among the sources in other processes, if they are large enough."""
        new = [source for source in sources if self.is_new_trajectory(source)]
        new = [source for source in new if not any(source.options._replace(direction=None))]
        if sum(map(size_of, new)) >= lookahead.WORTHWHILE_BYTES:
            self._lookahead = lookahead.Lookahead([source.path for source in new], lookahead.helper_count())

    def has_lines(self, source: Source) -> bool:
        return self._ledger.extent(source.id) > 0

    def load(self, source: Source, summary: IngestSummary, progress: Callable[[int], None] | None = None) -> None:
        """`progress` is told how many bytes of the file are done. The summary gets the newly rejected lines."""

        def emit(event: Event) -> None:
            self._batches.add(event)
            if isinstance(event, LinesRead):
                summary.bad_lines += len(event.rows.bad)
                for index, (cause, _) in event.rows.bad.items():
                    if len(summary.first_bad_lines) < BAD_LINES_SHOWN:
                        summary.first_bad_lines.append(Notice(event.path, f"line {event.lines[index]}: {cause}"))
                if progress:
                    progress(event.cursor.size)
            elif isinstance(event, SourceDescribed) and event.bad_lines:
                summary._bad_sidecars += 1

        other = safactory if safactory.is_database(source) else manifest if is_manifest(source.path) else None
        if other is not None:
            self.flush()  # They query the store, and would wait for a publication that is waiting for more.
            other.load(self._engine, source.path, summary)
            return
        with _rare_collections():
            Loader(self._ledger, emit, summary, self._lookahead, hold_tail=self._hold_tail).load(source)

    def configure(self, config: Config, run_ids: Collection[str] | None, summary: IngestSummary) -> None:
        summary.warnings += [Notice(printable(path), message) for path, message in config.warnings]
        for event in configure(self._query, config, run_ids, lambda *notice: summary.warnings.append(Notice(*notice))):
            self._batches.add(event)
            summary.configured_runs += 1

    def complete_recorded_trials(self) -> None:
        """Give the trials that an earlier launcher recorded what their folders have shown."""
        for event in completions(self._query):
            self._batches.add(event)
        self.flush()

    def assign_roles(self, roles: Roles, sources: Collection[int] | None, summary: IngestSummary) -> None:
        """Score the step logs among these sources by this table from now on; with None, all stored ones."""
        events, run_ids = assign(self._query, roles, sources)
        for event in events:
            self._batches.add(event)
        summary.configured_runs += len(run_ids)
        summary.warnings += misfits(self._query, run_ids)

    def flush(self) -> None:
        """Put everything loaded so far on disk."""
        self._batches.flush()
        if self._publisher:
            self._publisher.stop()

    def close(self) -> None:
        self._lookahead.close()
        self._batches.close()
        self._engine.writer.close()
        if self._publisher:
            self._publisher.close()


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Decoding makes millions of short-lived containers and no cycles; collecting every 700 wastes a tenth."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
