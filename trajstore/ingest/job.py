"""One ingest, from the paths it was given to published rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from trajstore.engine import Engine
from trajstore.errors import reason
from trajstore.ingest import other_tools, outcome, sources, spread, tasks
from trajstore.ingest.formats.cloudai.config import NO_CONFIG, ConfigOptions
from trajstore.ingest.local_workers import ExtraWorkers
from trajstore.ingest.options import NO_OPTIONS, Options
from trajstore.ingest.recognition import is_result
from trajstore.ingest.session import IngestSession
from trajstore.ingest.sources import Source
from trajstore.ingest.summary import IngestSummary, Notice
from trajstore.record.roles import Roles
from trajstore.text.lines import printable

_NOTHING_FOUND = (
    "no trajectory.csv, trajectory.jsonl or step log in this folder, and no other tool's results; "
    "a table of your own is read if you name the file and its --reward column"
)


def ingest(
    engine: Engine,
    paths: Sequence[Path],
    given: ConfigOptions = NO_CONFIG,
    progress: Callable[[int, int], None] | None = None,
    *,
    roles: Roles | None = None,
    shard: tuple[int, int] | None = None,
    workers: tasks.Workers | None = None,
    may_spawn: bool = False,
    options: Options = NO_OPTIONS,
    storages: Sequence[str] = (),
) -> IngestSummary:
    """`progress` is told the bytes done and the bytes in all. `shard` is an index and a count.

    A library must not give `may_spawn` unasked: a spawned process imports its parent's main module.
    """
    summary = IngestSummary()
    config = given.read()
    files, remote = other_tools.split_storages(storages)
    is_empty = not engine.layout.has_events()
    if not is_empty:
        engine.projection.publish()
    with closing(ExtraWorkers(allowed=may_spawn and not workers)) as extra, closing(IngestSession(engine)) as session:
        found, named = discover(engine.layout.root, [*paths, *files], summary, extra.start_for if is_empty else None)
        named |= {source.path: source.path for source in remote}
        found = [source._replace(options=options) for source in [*found, *remote]]
        if shard is not None:
            found = [source for source in found if tasks.in_shard(source, *shard)]
        all_new = all(map(session.is_new_trajectory, found))
        spread.load(engine, session, found, summary, progress, workers, extra)
        if config is not None:
            session.configure(config, {source.run_id for source in found} if paths else None, summary)
            session.flush()
        if not is_empty:
            session.complete_recorded_trials()
        if roles is not None:
            session.assign_roles(roles, {source.id for source in found} if paths else None, summary)
    engine.projection.publish()
    found += outcome.studies(engine, found)
    if summary.bad_lines or summary._bad_sidecars or not all_new:
        outcome.count_bad_lines(engine, found, summary)
    named_sources = list({source.path: source for source in found if source.path in named}.values())
    summary.failed += [
        printable(named[source.path]) for source in outcome.unreadable_sources(engine, named_sources, summary)
    ]
    return summary


def discover(
    store: Path, paths: Sequence[Path], summary: IngestSummary, on_count: Callable[[int], object] | None = None
) -> tuple[list[Source], dict[Path, Path]]:
    """Every source once, and the real paths of the files that were named outright.

    `on_count` hears how many files the folders have given so far.
    """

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
            problems, before = len(summary.problems), len(files)
            for file in sources.walk([path], store, problem):
                if is_result(str(file)):
                    files.append(file)
                    if on_count:
                        on_count(len(files))
            if len(files) == before and len(summary.problems) > problems:
                summary.failed.append(printable(path))
            elif len(files) == before:
                summary.warnings.append(Notice(printable(path), _NOTHING_FOUND))
            continue
        real = sources.real_path(path)
        owners = [real.with_name(name) for name in sources.TRAJECTORY_FILES if sources.is_env_file(real.name)]
        owners = [owner for owner in owners if owner.exists()]  # A shell glob names sidecars too.
        if not owners:
            named[real] = path
        files += owners or [real]
    return [sources.identify(path) for path in dict.fromkeys(files)], named
