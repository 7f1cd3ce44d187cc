"""Stable-Baselines3's logs.

monitor.csv has the return and length of each finished episode, and none of its steps. progress.csv and progress.json
have metrics over the course of one training.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.events import Rows, Trait
from trajstore.ingest.formats import ray_tune
from trajstore.ingest.formats.protocol import File, Format, Parser, Run
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.step_rows import Record, build_rows
from trajstore.ingest.formats.shared.tables import Row, TableParser, Trial
from trajstore.ingest.formats.shared.trial_rows import number, whole_number
from trajstore.text import cells, csv_records
from trajstore.text import lines as text

_COMMENT = re.compile(rb'"?#\s*\{.*t_start')
_COLUMNS = ("r", "l", "t")
_ROW = re.compile(rb"-?\d[-+.e\d]*,\d+,\d[-+.e\d]*(,|\Z)")
_OF_ONE_TRAINING = re.compile(r"((\d+\.)*monitor\.csv|progress\.(csv|json))(\.gz)?")
_STEP = "time/total_timesteps"
_GROUPS = ("time/", "rollout/", "train/", "eval/")


class Monitor(Format):
    name = "sb3-monitor"
    priority = 20

    def runs(self, file: File) -> list[Run] | None:
        has_usual_name = file.path.name.removesuffix(".gz").endswith("monitor.csv")
        if not (has_usual_name or b"t_start" in file.start[:4096].lower()):
            return None
        head = file.head
        table = tables.find(head, lambda names: set(_COLUMNS) <= set(names), _COLUMNS.__contains__)
        if table is None and head and has_usual_name and (row := _ROW.match(head[0])):
            # With override_existing=False, a new file gets no header. Further columns are known by their places.
            width = len(cells.split_cells(text.decode(csv_records.first(head, ",")))) if row[1] else len(_COLUMNS)
            table = tables.Csv([*_COLUMNS, *(f"column{index + 1}" for index in range(len(_COLUMNS), width))], ",", [])
        if not isinstance(table, tables.Csv):
            return None
        return _runs(file, _MonitorParser(table, next(filter(_COMMENT.match, head), b"")), table)


class Progress(Format):
    name = "sb3-progress"
    priority = 35

    def runs(self, file: File) -> list[Run] | None:
        if _STEP.encode() not in file.start.lower():
            return None
        table = tables.find(file.head, lambda names: _STEP in names, lambda name: name.startswith(_GROUPS))
        if table is None:
            return None
        reward, step = file.options.reward or "rollout/ep_rew_mean", file.options.step or _STEP

        def trial(row: Row) -> Trial:
            return Trial(row.get(step), {}, row.get(reward), row, final=False)

        parser = TableParser(self.name, table, trial, traits=(Trait.OVER_TIME,))
        if reward not in tables.columns(table, file.head):
            parser.note = f"no column {reward} so far; --reward COLUMN names the reward"
        return _runs(file, parser, table)

    def is_found_in_folder(self, file: File) -> bool:
        return not ray_tune.has_result_json(file.path) and super().is_found_in_folder(file)


FORMATS = [Monitor(), Progress()]


def _runs(file: File, parser: Parser, table: tables.Table) -> list[Run]:
    """All these files have the same few names, so a run is named after its folder too."""
    run = (
        file.source.run
        if "/" in file.source.run
        else f"{Path(text.printable(file.path.parent)).name}/{file.source.run}"
    )
    if _OF_ONE_TRAINING.fullmatch(file.path.name):
        parser.experiment = text.printable(file.path.parent)
    return tables.runs(file.source._replace(run=run), parser, table)


class _MonitorParser(Parser):
    format = "sb3-monitor"
    kind = "episodes"

    def __init__(self, table: tables.Csv, comment: bytes) -> None:
        self.table = table
        self._metadata = _metadata(comment)
        self.header = repr(self._metadata).encode()  # A rerun has another start, so none of its rows is a repeat.
        self.fingerprint = table.fingerprint

    def is_whole(self, line: bytes) -> bool:
        return False

    def is_filler(self, line: bytes) -> bool:
        return self.table.is_filler(line) or _COMMENT.match(line) is not None

    def parse(self, lines: list[bytes]) -> Rows:
        return build_rows(lines, self._record)

    def _record(self, line: bytes) -> Record:
        row = self.table.row(line)
        length, total = (self.table.number(row.pop(name, None), name) for name in ("l", "r"))
        return Record(whole_number(length, "l"), number(total, "r"), extra=self._metadata | row)


def _metadata(comment: bytes) -> dict[str, Any]:
    content = comment[comment.find(b"{") : comment.rfind(b"}") + 1]
    try:
        return tables.json_object(content.replace(b'""', b'"') if b'""t_start' in content else content)
    except InvalidValueError:
        return {"comment": comment.decode(errors="replace")} if comment else {}
