"""Stable-Baselines3's monitor.csv: the return and length of each finished episode, and none of its steps."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.events import Rows
from trajstore.ingest.formats.protocol import Record
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.step_rows import build_rows
from trajstore.ingest.formats.shared.trial_rows import number, whole_number
from trajstore.text import cells, csv_records
from trajstore.text import lines as text

_COMMENT = re.compile(rb'"?#\s*\{.*t_start')
_COLUMNS = ("r", "l", "t")
_ROW = re.compile(rb"-?\d[-+.e\d]*,\d+,\d[-+.e\d]*(,|\Z)")


class MonitorParser:
    format = "sb3-monitor"
    kind = "episodes"

    def __init__(self, table: tables.Csv, comment: bytes) -> None:
        self.table = table
        self._metadata = _metadata(comment)
        self.header = repr(self._metadata).encode()  # A rerun has another start, so none of its rows is a repeat.
        self.fingerprint, self.is_whole = table.fingerprint, table.is_whole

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


def _has_usual_name(path: Path) -> bool:
    return path.name.removesuffix(".gz").endswith("monitor.csv")


def resembles(start: bytes, path: Path) -> bool:
    return b"t_start" in start[:4096] or _has_usual_name(path)


def recognise(head: list[bytes], path: Path) -> MonitorParser | None:
    comment = next(filter(_COMMENT.match, head), b"")
    table = tables.find(head, lambda names: set(_COLUMNS) <= set(names), _COLUMNS.__contains__)
    if table is None and head and _has_usual_name(path) and (row := _ROW.match(head[0])):
        # With override_existing=False, a new file gets no header. Further columns are known by their places.
        width = len(cells.split_cells(text.decode(csv_records.first(head, ",")))) if row[1] else len(_COLUMNS)
        table = tables.Csv([*_COLUMNS, *(f"column{index + 1}" for index in range(len(_COLUMNS), width))], ",", [])
    return MonitorParser(table, comment) if isinstance(table, tables.Csv) else None
