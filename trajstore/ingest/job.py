"""One ingest, from the paths it was given to published rows."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from trajstore.errors import reason
from trajstore.events import Event, LinesRead
from trajstore.ingest import sources, verdict
from trajstore.ingest.batches import Batches
from trajstore.ingest.cloudai.config import Config, read_config
from trajstore.ingest.cloudai.configure import configure
from trajstore.ingest.ledger import Ledger
from trajstore.ingest.loader import Loader
from trajstore.ingest.sources import Source
from trajstore.ingest.summary import IngestSummary, Notice
from trajstore.ingest.text import printable
from trajstore.query.engine import Engine

Progress = Callable[[int, int], None]


def ingest(
    engine: Engine, paths: Sequence[Path], config_folder: Path | None, system: str | None, progress: Progress | None
) -> IngestSummary:
    """`progress` is told the bytes done and the bytes in all."""
    summary = IngestSummary()
    config = read_config(config_folder, system) if config_folder else Config(system, system) if system else None
    found, named = _discover(engine, paths, summary)
    with closing(Batches(engine.writer, engine.projection.publish)) as batches:

        def query(sql: str, parameters: Sequence[object]) -> list[tuple[Any, ...]]:
            batches.flush()
            return engine.rows(sql, parameters)

        engine.projection.publish()
        ledger = Ledger(query, trusted_after=engine.projection.damage_noticed_at())
        with _rare_collections():
            _load_all(found, ledger, batches, summary, progress)
        if config is not None:
            summary.warnings += [Notice(printable(path), message) for path, message in config.warnings]
            run_ids = {source.run_id for source in found} if paths else None
            for event in configure(query, config, run_ids, lambda *notice: summary.warnings.append(Notice(*notice))):
                batches.add(event)
                summary.configured_runs += 1
        batches.flush()
    engine.writer.close()
    engine.projection.publish()
    verdict.count_bad_lines(engine, found, summary)
    named_sources = [source for source in found if source.path in named]
    summary.failed += [printable(named[source.path]) for source in verdict.fruitless(engine, named_sources, summary)]
    return summary


def _discover(engine: Engine, paths: Sequence[Path], summary: IngestSummary) -> tuple[list[Source], dict[Path, Path]]:
    """Every source once, and the real paths of the files that were named outright."""

    def problem(path: Path, error: OSError) -> None:
        summary.problems.append(Notice(printable(path), reason(error)))

    files: list[Path] = []
    named: dict[Path, Path] = {}
    for path in paths:
        try:
            path.stat()
        except OSError as error:
            problem(path, error)
            summary.failed.append(printable(path))
            continue
        if path.is_dir():
            problems = len(summary.problems)
            inside = list(sources.walk([path], engine.layout.root, problem))
            if not inside and len(summary.problems) > problems:
                summary.failed.append(printable(path))
            elif not inside:
                summary.warnings.append(Notice(printable(path), "no trajectory.csv or trajectory.jsonl in this folder"))
            files += inside
            continue
        real = sources.real_path(path)
        owners = [real.with_name(name) for name in sources.TRAJECTORY_FILES if real.name in sources.ENV_FILES]
        owners = [owner for owner in owners if owner.exists()]  # A shell glob names sidecars too.
        if not owners:
            named[real] = path
        files += owners or [real]
    return [sources.identify(path) for path in dict.fromkeys(files)], named


def _load_all(
    found: list[Source], ledger: Ledger, batches: Batches, summary: IngestSummary, progress: Progress | None
) -> None:
    sizes = [_size(source.path) if progress else 0 for source in found]
    done, total = 0, sum(sizes)

    def emit(event: Event) -> None:
        batches.add(event)
        if progress and isinstance(event, LinesRead):
            progress(min(done + event.cursor.size, total), total)

    ledger.expect(source.id for source in found)
    loader = Loader(ledger, emit, summary)
    for source, size in zip(found, sizes, strict=True):
        loader.load(source)
        done += size
        if progress:
            progress(done, total)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Decoding makes millions of short-lived containers and no cycles; collecting every 700 wastes a tenth."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
