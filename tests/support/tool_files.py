"""Reading another tool's file as an ingest would, without a store."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from trajstore.ingest import sources
from trajstore.ingest.formats import File
from trajstore.ingest.formats.registry import runs_in
from trajstore.ingest.options import Options
from trajstore.ingest.resume.chains import BlockReader, parse_block


class Row(NamedTuple):
    """`bad` is the line and the cause, if the row was rejected."""

    format: str
    step: int | None
    reward: float | None
    action: Any
    metrics: Any
    extra: Any
    status: str | None
    final: bool | None
    bad: tuple[int, str] | None


def read(path, **options):
    found = []
    for source, parser in runs_in(File(sources.identify(Path(path).absolute())._replace(options=Options(**options)))):
        for block in BlockReader(source, parser):
            rows = parse_block(parser, block)
            columns = [column.split(b"\n") for column in (rows.action, rows.observation, rows.extra, rows.facts)]
            for index, line in enumerate(block.numbers):
                *parts, facts = (json.loads(b"".join(column[index : index + 1]) or "{}") for column in columns)
                bad = (line, rows.bad[index][0]) if index in rows.bad else None
                own = (parser.format, rows.step[index], rows.reward[index])
                found.append(Row(*own, *parts, facts.get("status"), facts.get("final"), bad))
    return found
