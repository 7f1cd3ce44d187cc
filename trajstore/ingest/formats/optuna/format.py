"""Optuna's three kinds of file. A journal or a database has one run for each study."""

from __future__ import annotations

import re
from pathlib import Path

from trajstore import identity
from trajstore.ingest.formats.optuna import dataframe, journal, repeats, storage
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared import json_tables, sqlite, tables
from trajstore.ingest.formats.shared.tables import Part
from trajstore.text.lines import head_of

# How pandas' `to_json` begins a table of trials, by columns, by index or split, and the table's first column.
_JSON_DOCUMENT = re.compile(rb'\s*\{\s*(?:"\d+":\s*\{\s*|"columns":\s*\[\s*)?"(number|trial_id|value)"(?:,|:\s*[{\d-])')


class Storage(Format):
    name = "optuna-storage"
    suffixes = sqlite.SUFFIXES
    priority = 0  # It goes first, because a storage on a server has no file for other formats to read.

    def runs(self, file: File) -> list[Run] | None:
        if file.source.url:
            return _studies(file, storage.read(file.source.url))
        is_storage = not file.source.in_iteration_folder and self.is_found_in_folder(file)
        return _studies(file, storage.read_sqlite(file.path, file.memory)) if is_storage else None

    def is_found_in_folder(self, file: File) -> bool:
        return file.start.startswith(sqlite.MAGIC) and storage.is_sqlite_storage(file.path)

    def companions(self, path: Path) -> list[Path]:
        return sqlite.companions(path)


class Journal(Format):
    name = "optuna-journal"
    priority = 10

    def runs(self, file: File) -> list[Run] | None:
        if not self.is_found_in_folder(file):
            return None
        return _studies(file, journal.read(file.path, file.source.encoding, file.memory))

    def is_found_in_folder(self, file: File) -> bool:
        return journal.resembles(file.start)


class Dataframe(Format):
    name = "optuna-table"
    priority = 25

    def runs(self, file: File) -> list[Run] | None:
        return None if (run := self._run(file)) is None else [repeats.told_apart(run)]

    def is_found_in_folder(self, file: File) -> bool:
        return self._run(file) is not None

    def _run(self, file: File) -> Run | None:
        first = _JSON_DOCUMENT.match(file.start)
        if first and (document := json_tables.read(file, first[1].decode())):
            parser = dataframe.recognise(head_of(iter([document.text])), file.options, "json")
            return Run(file.source._replace(text=document.text), parser) if parser else None
        parser = dataframe.recognise(file.head, file.options) if dataframe.resembles(file.start) else None
        return tables.runs(file.source, parser, parser.table)[0] if parser else None


def _studies(file: File, parts: list[Part]) -> list[Run]:
    runs = []
    for part in parts:
        name = part.name.encode(errors="backslashreplace").decode()
        key = ("study", file.source.run_id, name)
        study = file.source._replace(
            id=identity.short_id(*key),
            run_id=identity.run_id(*key),
            run=name,
        )
        runs.append(Run(study._replace(text=part.pieces), part.parser))
    return runs


FORMATS = [Storage(), Journal(), Dataframe()]
