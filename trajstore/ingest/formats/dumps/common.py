"""Recognising a dump, and the run that the files of one training share."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from trajstore import identity
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats import flat_table
from trajstore.ingest.formats.protocol import File, Run
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.rollout_rows import RolloutParser, Row
from trajstore.ingest.sources import Source
from trajstore.log.clock import may_change_unseen, status_of
from trajstore.text.lines import printable

# Such a name says what is in the folder, but not which training it is.
_COMMON_NAME = re.compile(
    r"(?i)((rollout|train(ing)?|val(id(ation)?)?|eval|test|dump|generation|sample|output|log|data|dir|\d+)s?[-_]?)+"
)


def first_rows(file: File, key: str) -> Iterator[Row]:
    """Those of the first JSON lines that mention the key."""
    needle = f'"{key}"'.encode()
    if needle in file.start or (file.start.startswith(b"{") and b"\n" not in file.start):
        yield from tables.objects(line for line in file.head if needle in line)


def is_wanted_as_table(file: File, head: list[bytes] | None = None) -> bool:
    """Whether the user has named one of its columns with --reward, now or when it was first ingested."""
    try:
        if head is None:
            return bool(flat_table.table_runs(file))
        return flat_table.recognise(head, file.options) is not None
    except InvalidValueError:
        return True  # Loading it as a table says what is wrong.


class StepFileParser(RolloutParser):
    """For a trainer that writes one file for each step. A file that was renamed is a run of its own."""

    file_name: re.Pattern[str]  # Its group is the step.

    def __init__(self, path: Path) -> None:
        self.path = path
        self.shares_run = self.file_name.fullmatch(path.name) is not None

    def files(self) -> tuple[Path, ...]:
        """The run's files, by step."""
        return step_files(self.path.parent, self.file_name) if self.shares_run else (self.path,)

    def first_file(self) -> Path | None:
        return next(iter(self.files()), None)

    def run_name(self, folder: Path) -> str:
        is_common = len(folder.name) < 30 and _COMMON_NAME.fullmatch(folder.name)
        return printable(Path(folder.parent.name if is_common else "", folder.name))

    def run(self, source: Source) -> Run:
        if self.shares_run:
            folder = self.path.parent
            source = source._replace(run_id=identity.run_id(self.format, printable(folder)), run=self.run_name(folder))
        return Run(source, self)


def step_files(folder: Path, file_name: re.Pattern[str]) -> tuple[Path, ...]:
    """A training leaves thousands of files, and each of them asks, so the folder is listed once."""
    status = status_of(folder)
    is_fresh = may_change_unseen(status, time.time_ns())
    return (_listed.__wrapped__ if is_fresh else _listed)(folder, file_name, status)


@lru_cache(maxsize=16)
def _listed(folder: Path, file_name: re.Pattern[str], status: object) -> tuple[Path, ...]:
    matches = filter(None, map(file_name.fullmatch, os.listdir(folder)))
    return tuple(folder / name for _, name in sorted((int(match[1]), match[0]) for match in matches))
