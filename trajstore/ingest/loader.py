"""Loading one file with its sidecars. `ingest`, its workers and the watcher all go through here."""

from __future__ import annotations

import time
from collections.abc import Callable
from hashlib import blake2b
from pathlib import Path
from typing import Any

from trajstore.errors import InvalidValueError, reason
from trajstore.events import Event, FileChecked, RunConfigured
from trajstore.ingest import other_tools
from trajstore.ingest.formats.cloudai.annotate import annotate
from trajstore.ingest.formats.cloudai.folder import Folder
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.formats.shared.tables import TableParser
from trajstore.ingest.lookahead import Lookahead
from trajstore.ingest.options import Options
from trajstore.ingest.recognition import NO_RUNS, runs_in
from trajstore.ingest.resume.chains import FileChangedError
from trajstore.ingest.resume.stored import Ledger
from trajstore.ingest.resume.versions import Reading
from trajstore.ingest.sources import ENV_FILES, Source
from trajstore.ingest.summary import IngestSummary, Notice
from trajstore.log.clock import may_change_unseen, status_of
from trajstore.text.lines import printable

_ATTEMPTS = 3
_SIDECARS_READ = "with job scripts"  # Change it when more is taken from sidecars, so that stored trees are read again.
_NOT_JOINED = "the sidecar files beside it are not read; for that, name it trajectory.csv or trajectory.jsonl"


def _has_sidecars(folder: Path) -> bool:
    return any((folder / name).exists() for name in (*ENV_FILES, "1/test-run.toml"))


class Loader:
    def __init__(
        self,
        ledger: Ledger,
        emit: Callable[[Event], None],
        summary: IngestSummary,
        lookahead: Lookahead,
        *,
        hold_tail: bool = False,
    ) -> None:
        self._lookahead = lookahead
        self._ledger = ledger
        self._emit = emit
        self._hold_tail = hold_tail
        self.summary = summary

    def load(self, source: Source) -> None:
        """Emit what is new. A file that cannot be read is named in the summary and stops nothing else."""
        self.summary.files += 1
        for _ in range(_ATTEMPTS):
            try:
                return self._load(source)
            except FileChangedError:
                continue
            except (OSError, InvalidValueError) as error:
                return self._problem(source.path, error)
            finally:
                self._ledger.release(source.id)
        return self._problem(source.path, InvalidValueError("it keeps being rewritten while it is read"))

    def _problem(self, path: Path, error: Exception) -> None:
        self.summary.problems.append(Notice(printable(path), reason(error)))

    def _load(self, source: Source) -> None:
        path, problems = printable(source.path), len(self.summary.problems)
        if source.url:
            self._read_runs(source, None)
            return
        # The status is taken before any content, so a change during the reading shows at the next look.
        started = time.time_ns()
        files = {source.path.name: status_of(source.path)}
        folder = Folder(source.path.parent, self._problem) if source.in_iteration_folder else None
        files |= folder.files if folder else {}
        if folder is None:
            files |= {other.name: status_of(other) for other in other_tools.companions(source.path) if other.exists()}
            stored = Options.from_json(self._ledger.settings.get((source.run_id, "read_options")))
            source = source._replace(options=source.options.over(stored))
        steps = [_SIDECARS_READ, *sorted(folder.steps)] if folder and folder.has_sidecars else []
        signature = blake2b(
            repr((sorted(files.items()), steps, source.options)).encode(),
            digest_size=16,
        ).digest()
        racy = any(may_change_unseen(status, started) for status in files.values())
        if self._ledger.signatures.get(path) == signature:
            self.summary.unchanged_files += 1
            return

        read_all = self._read_runs(source, folder)
        complete = len(self.summary.problems) == problems and read_all
        if complete and not racy:
            self._emit(FileChecked(time_ns=time.time_ns(), path=path, source=source.id, signature=signature))
            self._ledger.signatures[path] = signature

    def _read_runs(self, file: Source, folder: Folder | None) -> bool:
        """Whether the file was read to its end."""
        runs = runs_in(file)
        if not runs:
            self.summary.warnings.append(Notice(printable(file.path), NO_RUNS))
        self._ledger.include(source.id for source, _ in runs)
        readings = []
        for source, parser in runs:
            if note := getattr(parser, "note", None):
                self.summary.warnings.append(Notice(printable(file.path), note))
            if isinstance(parser, TableParser):
                source = self._interpreted(file, source, parser)
            elif parser.kind == "trials" and file.options.direction:
                self._set(source.run_id, "direction", file.options.direction)
            if folder is None and parser.format.startswith("cloudai-") and _has_sidecars(file.path.parent):
                self.summary.warnings.append(Notice(printable(file.path), _NOT_JOINED))
            readings.append(self._read(source, parser, folder))
        return bool(runs) and not any(reading.held_tail for reading in readings)

    def _interpreted(self, file: Source, source: Source, parser: TableParser) -> Source:
        """Keep what was chosen or assumed for another tool's results. Under other columns, they are read again."""
        if parser.direction:
            self._set(source.run_id, "direction", parser.direction)
        if source.id != file.id:  # A study, which describes itself.
            return source
        if any(file.options):
            self._set(file.run_id, "read_options", file.options.to_json())
        return source._replace(salt=parser.header + file.options._replace(direction=None).to_json().encode())

    def _set(self, run_id: str, name: str, value: str) -> None:
        if self._ledger.settings.get((run_id, name)) != value:
            self._ledger.settings[run_id, name] = value
            setting: dict[str, Any] = {name: value}
            self._emit(RunConfigured(time_ns=time.time_ns(), run_id=run_id, **setting))

    def _read(self, source: Source, parser: Parser, folder: Folder | None) -> Reading:
        path = printable(source.path)
        known = bool(self._ledger.heads(source.id))
        has_sidecars = folder is not None and folder.has_sidecars and parser.kind == "trials"
        if has_sidecars:  # The joining reads it again, to see whether it has changed meanwhile.
            source = source._replace(text=None)
        parser = self._lookahead.parser_for(source.path, parser)
        reading = Reading(source, parser, self._ledger, self._emit, has_sidecars, self._hold_tail)
        try:
            reading.run()
        finally:
            self.summary.new_rows += reading.new_rows
            self.summary.new_steps += reading.new_rows if parser.kind != "trials" else 0
            self.summary.warnings += [Notice(path, message) for message in reading.warnings]
        if folder is not None and has_sidecars:
            self._annotate(reading, folder, known=known)
        return reading

    def _annotate(self, reading: Reading, folder: Folder, *, known: bool) -> None:
        source = reading.source.id
        annotations = self._ledger.annotations(source) if known else []
        descriptions = self._ledger.descriptions(source) if known else {}
        for event in annotate(reading, folder, annotations, descriptions):
            self._emit(event)
