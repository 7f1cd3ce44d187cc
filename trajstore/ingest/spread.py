"""Deciding which of an ingest's files go to worker processes, and loading them and the rest."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing

from trajstore.ingest import shares
from trajstore.ingest.lookahead import WORTHWHILE_BYTES
from trajstore.ingest.publisher import Publisher
from trajstore.ingest.session import IngestSession
from trajstore.ingest.sources import Source, size_of
from trajstore.ingest.summary import IngestSummary
from trajstore.query.engine import Engine

_CROWD = 200  # Fewer files do not repay starting the workers.


def load(
    engine: Engine,
    session: IngestSession,
    found: list[Source],
    summary: IngestSummary,
    progress: Callable[[int, int], None] | None,
    workers: shares.Workers | None,
    spare_workers: shares.Workers | None,
) -> None:
    """`workers` get every file. `spare_workers` get only a crowd of new files too small to be parsed ahead."""
    total = sum(map(size_of, found)) if progress else 0
    advance = (lambda done: progress(min(done, total), total)) if progress else None
    sent, done = _to_send(session, found, workers, spare_workers), 0
    if sent and (team := workers or spare_workers):
        divided = shares.divide(engine.layout, sent, team.count(), is_new=all(map(session.is_new_trajectory, sent)))
        done = _load_elsewhere(engine, team, divided, summary, advance)
    rest = [source for source in found if source not in sent]
    session.parse_ahead(rest)
    summary.add(shares.load_sources(session, rest, advance, done))


def _to_send(
    session: IngestSession, found: list[Source], workers: shares.Workers | None, spare_workers: shares.Workers | None
) -> dict[Source, int]:
    """With their sizes."""
    if workers:
        return {source: size_of(source) for source in found}
    new = filter(session.is_new_trajectory, found) if spare_workers else ()
    small = {source: size for source in new if (size := size_of(source)) < WORTHWHILE_BYTES}
    return small if len(small) >= _CROWD else {}


def _load_elsewhere(
    engine: Engine,
    workers: shares.Workers,
    divided: list[shares.Share],
    summary: IngestSummary,
    advance: Callable[[int], None] | None,
) -> int:
    """Returns the bytes done. Workers that query the store need the lock, so then it is held as little as possible."""
    done = 0
    with closing(Publisher(engine.projection)) as publisher:
        if divided[0].is_new:
            publisher.start(repeat=True)
        for share, result in workers.run(divided):
            summary.add(result)
            done += share.size
            if advance:
                advance(done)
            if not share.is_new:
                engine.projection.publish()
    return done
