"""How an ingest went, asked of the store, so that an ingest of unchanged files gives the same verdict as the first."""

from __future__ import annotations

from trajstore.engine import Engine
from trajstore.ingest.formats.safactory import database as safactory
from trajstore.ingest.sources import Source
from trajstore.ingest.summary import BAD_LINES_SHOWN, IngestSummary, Notice
from trajstore.text.lines import printable

_REJECTIONS = """
    SELECT path, line, reason, count(*) OVER () FROM internal.rejections
    WHERE is_current AND source IN (SELECT unnest(string_split(?, ' '))::BIGINT) ORDER BY path, line LIMIT ?
"""
_STUDIES = """
    SELECT source, path FROM internal.reads WHERE format IN ('optuna-journal', 'optuna-storage')
    GROUP BY ALL ORDER BY max(row_count)
"""
# A header alone is a run that has not begun, not a failure.
_READABLE = """
    SELECT source FROM internal.reads WHERE source IN (SELECT unnest(string_split(?, ' '))::BIGINT)
    GROUP BY source HAVING max(row_count) > 0 OR max(extent) = 0
"""


def studies(engine: Engine, found: list[Source]) -> list[Source]:
    """The Optuna studies in these files, each of which is stored as a source of its own. The largest come last."""
    files = {printable(source.path): source for source in found if not source.in_iteration_folder}
    rows = engine.rows(_STUDIES, []) if files else []
    return [files[path]._replace(id=source) for source, path in rows if path in files]


def count_bad_lines(engine: Engine, found: list[Source], summary: IngestSummary) -> None:
    rows = engine.rows(_REJECTIONS, [" ".join(str(source.id) for source in found), BAD_LINES_SHOWN]) if found else []
    summary.bad_lines = rows[0][3] if rows else 0
    summary.first_bad_lines = [Notice(path, f"line {line}: {cause}") for path, line, cause, _ in rows]
    unreadable = safactory.unreadable_rows(engine, [source.path for source in found if safactory.is_database(source)])
    summary.bad_lines += len(unreadable)
    summary.first_bad_lines = [*summary.first_bad_lines, *unreadable][:BAD_LINES_SHOWN]


def unreadable_sources(engine: Engine, named: list[Source], summary: IngestSummary) -> list[Source]:
    """The sources that could not be read, are empty, or have only bad lines."""
    if not named:
        return []
    readable = {row[0] for row in engine.rows(_READABLE, [" ".join(str(source.id) for source in named)])}
    readable |= {source.id for source in named if safactory.is_database(source)}
    readable |= {source.id for source in named if printable(source.path) in summary.manifests}
    unread = {notice.path for notice in summary.problems}
    return [source for source in named if source.id not in readable or printable(source.path) in unread]
