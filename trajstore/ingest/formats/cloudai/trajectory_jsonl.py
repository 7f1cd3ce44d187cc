"""CloudAI's trajectory.jsonl: one object per line, with Python's bare `NaN` and `Infinity`."""

from __future__ import annotations

from typing import Any

import msgspec

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows, Trait
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.formats.shared.bulk import FIELD_TYPES, BulkDecoder, shapes_of
from trajstore.ingest.formats.shared.trial_rows import build_rows
from trajstore.text import lines as text
from trajstore.text.literals import parse_json, parse_literal


def _record_type(action: Any) -> type:
    fields: list[Any] = [
        (name, kind, None) if name in ("observation", "env_params") else (name, kind)
        for name, kind in (FIELD_TYPES | {"action": action}).items()
    ]
    return msgspec.defstruct("Record", fields, forbid_unknown_fields=True, gc=False)


_BULK = BulkDecoder(_record_type)


class JsonlParser(Parser):
    format = "cloudai-jsonl"
    traits = (Trait.JOBS, Trait.PREFERRED)

    def parse(self, lines: list[bytes]) -> Rows:
        records = _BULK.decode(lines, shapes_of(b"\n".join([*lines, b""])))
        return build_rows(lines, records, self.fields, with_statuses=True)

    def fields(self, line: bytes) -> dict[str, Any]:
        record = parse_json(text.decode(line))
        if not isinstance(record, dict):
            raise InvalidValueError(f"expected a JSON object, found {text.printable(line[:40])!r}")
        if type(record.get("action")) is str and record["action"].startswith("{"):
            _read_cells(record)
        if line.count(b"[") + line.count(b"{") >= values.MAX_DEPTH:
            return {name: values.plain(value, name) for name, value in record.items()}
        return record


def _read_cells(record: dict[str, Any]) -> None:
    """A trajectory.csv that pandas turned into JSON still has the text of its cells."""
    for name in ("action", "observation", "env_params"):
        if type(record.get(name)) is str:
            try:
                record[name] = parse_literal(record[name])
            except InvalidValueError as error:
                raise InvalidValueError(f"{name}: {error}") from None


PARSER = JsonlParser()


def recognise(head: list[bytes]) -> Parser | None:
    has_keys = (line.lstrip().startswith(b"{") and b'"action"' in line and b'"step"' in line for line in head)
    return PARSER if any(has_keys) else None
