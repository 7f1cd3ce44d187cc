"""One ingest, from the paths it was given to published rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from trajstore.errors import reason
from trajstore.ingest import other_tools, shares, sources, spread, verdict
from trajstore.ingest.cloudai.config import read_options
from trajstore.ingest.options import NO_OPTIONS, Options
from trajstore.ingest.recognition import is_result
from trajstore.ingest.session import IngestSession
from trajstore.ingest.sources import Source
from trajstore.ingest.summary import IngestSummary, Notice
from trajstore.ingest.text import printable
from trajstore.query.engine import Engine
from trajstore.record.roles import Roles

_NOTHING_FOUND = (
    "no trajectory.csv, trajectory.jsonl or step log in this folder, and no other tool's results; "
    "a table of your own is read if you name the file and its --reward column"
)


def ingest(
    engine: Engine,
    paths: Sequence[Path],
    config_folder: Path | None = None,
    system: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    *,
    roles: Roles | None = None,
    shard: tuple[int, int] | None = None,
    workers: shares.Workers | None = None,
    may_spawn: bool = False,
    options: Options = NO_OPTIONS,
    storages: Sequence[str] = (),
) -> IngestSummary:
    """`progress` is told the bytes done and the bytes in all. `shard` is an index and a count."""
    summary = IngestSummary()
    config = read_options(config_folder, system)
    files, remote = other_tools.split_storages(storages)
    with _published(engine), closing(IngestSession(engine)) as session:
        found, named = discover(engine.layout.root, [*paths, *files], summary)
        named |= {source.path: source.path for source in remote}
        found = [source._replace(options=options) for source in [*found, *remote]]
        if shard is not None:
            found = [source for source in found if shares.in_shard(source, *shard)]
        all_new = all(map(session.is_new_trajectory, found))
        spread.load(engine, session, found, summary, progress, workers, may_spawn=may_spawn)
        if config is not None:
            session.configure(config, {source.run_id for source in found} if paths else None, summary)
            session.flush()
        if roles is not None:
            session.assign_roles(roles, {source.id for source in found} if paths else None, summary)
    found += verdict.studies(engine, found)
    if summary.bad_lines or summary.bad_sidecars or not all_new:
        verdict.count_bad_lines(engine, found, summary)
    named_sources = list({source.path: source for source in found if source.path in named}.values())
    summary.failed += [printable(named[source.path]) for source in verdict.fruitless(engine, named_sources, summary)]
    return summary


@contextmanager
def _published(engine: Engine) -> Iterator[None]:
    """Publish before and after. A new store has nothing to publish yet, and its catalog is made meanwhile."""
    with ThreadPoolExecutor(1, "trajstore-catalog") as thread:
        if engine.layout.has_events():
            engine.projection.publish()
        else:
            thread.submit(engine.projection.prepare_catalog)  # If it fails, the publish does that work itself.
        yield
        engine.projection.publish()


def discover(store: Path, paths: Sequence[Path], summary: IngestSummary) -> tuple[list[Source], dict[Path, Path]]:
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
            inside = [file for file in sources.walk([path], store, problem) if is_result(str(file))]
            if not inside and len(summary.problems) > problems:
                summary.failed.append(printable(path))
            elif not inside:
                summary.warnings.append(Notice(printable(path), _NOTHING_FOUND))
            files += inside
            continue
        real = sources.real_path(path)
        owners = [real.with_name(name) for name in sources.TRAJECTORY_FILES if sources.is_env_file(real.name)]
        owners = [owner for owner in owners if owner.exists()]  # A shell glob names sidecars too.
        if not owners:
            named[real] = path
        files += owners or [real]
    return [sources.identify(path) for path in dict.fromkeys(files)], named
