"""Deciding which of an ingest's files go to worker processes, and loading them and the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import closing

from trajstore.engine import Engine
from trajstore.ingest import tasks
from trajstore.ingest.local_workers import ExtraWorkers
from trajstore.ingest.lookahead import WORTHWHILE_BYTES
from trajstore.ingest.session import IngestSession
from trajstore.ingest.sources import Source, size_of
from trajstore.ingest.summary import IngestSummary
from trajstore.projection.publisher import Publisher


def load(
    engine: Engine,
    session: IngestSession,
    found: list[Source],
    summary: IngestSummary,
    progress: Callable[[int, int], None] | None,
    workers: tasks.Workers | None,
    extra: ExtraWorkers,
) -> None:
    """`workers` get every file. The `extra` ones get only small new files, and only if there are many."""
    total = sum(map(size_of, found)) if progress else 0
    advance = (lambda done: progress(min(done, total), total)) if progress else None
    copies = Counter(source.id for source in found)  # A second copy of a file is compared with the first, by queries.
    new = [source for source in found if copies[source.id] == 1 and session.is_new_trajectory(source)]
    sent, done, is_new = {}, 0, len(new) == len(found)
    if workers:
        sent = {source: size_of(source) for source in found}
    elif extra.count() > 1:
        small = {source: size for source in new if (size := size_of(source)) < WORTHWHILE_BYTES}
        if extra.start_for(len(small)):
            workers, sent, is_new = extra, small, True
    if workers and sent:
        divided = tasks.divide(engine.layout, sent, workers.count(), is_new=is_new)
        done = _load_elsewhere(engine, workers, divided, summary, advance)
    rest = [source for source in found if source not in sent]
    session.parse_ahead(rest)
    summary.add(tasks.load_sources(session, rest, advance, done))


def _load_elsewhere(
    engine: Engine,
    workers: tasks.Workers,
    divided: list[tasks.Task],
    summary: IngestSummary,
    advance: Callable[[int], None] | None,
) -> int:
    """Returns the bytes done. Workers that query the store need the lock, so then it is held as little as possible."""
    done = 0
    with closing(Publisher(engine.layout.root, lambda: engine.projection)) as publisher:
        for task, result in workers.run(divided):
            summary.add(result)
            done += task.size
            if advance:
                advance(done)
            if task.is_new:
                publisher.note(task.size)
                publisher.publish_if_due()
            else:
                engine.projection.publish()
    return done
