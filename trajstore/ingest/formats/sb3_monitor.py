"""Stable-Baselines3's monitor.csv: the return and length of each finished episode, and none of its steps."""

from __future__ import annotations

import re
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.events import Rows
from trajstore.ingest.formats import tables
from trajstore.ingest.formats.protocol import Record
from trajstore.ingest.formats.step_rows import build_rows
from trajstore.ingest.formats.trial_rows import number, whole_number
from trajstore.ingest.options import Options

_COMMENT = re.compile(rb'"?#\s*\{.*t_start')


class MonitorParser:
    format = "sb3-monitor"
    kind = "episodes"

    def __init__(self, table: tables.Csv, comment: bytes) -> None:
        self._table = table
        self._metadata = _metadata(comment)
        self.header = repr(self._metadata).encode()  # A rerun has another start, so none of its rows is a repeat.
        self.fingerprint, self.is_whole = table.fingerprint, table.is_whole

    def is_filler(self, line: bytes) -> bool:
        return self._table.is_filler(line) or _COMMENT.match(line) is not None

    def parse(self, lines: list[bytes]) -> Rows:
        return build_rows(lines, self._record)

    def _record(self, line: bytes) -> Record:
        row = self._table.row(line)
        length, total = whole_number(row.pop("l", None), "l"), number(row.pop("r", None), "r")
        return Record(length, total, extra=self._metadata | row)


def _metadata(comment: bytes) -> dict[str, Any]:
    content = comment[comment.find(b"{") : comment.rfind(b"}") + 1]
    try:
        return tables.JsonLines([]).row(content.replace(b'""', b'"') if b'""t_start' in content else content)
    except InvalidValueError:
        return {"comment": comment.decode(errors="replace")} if comment else {}


def resembles(start: bytes) -> bool:
    return b"t_start" in start[:4096]


def recognise(head: list[bytes], options: Options) -> MonitorParser | None:
    comment = next(filter(_COMMENT.match, head), b"")
    table = tables.find(head, lambda names: {"r", "l", "t"} <= set(names), ("r", "l", "t").__contains__)
    return MonitorParser(table, comment) if isinstance(table, tables.Csv) else None
