"""CloudAI's trajectory.jsonl: one object per line, with Python's bare `NaN` and `Infinity`."""

from __future__ import annotations

from typing import Any

import msgspec

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows, Trait
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.formats.shared.trial_rows import FIELD_TYPES, build_rows, decode_each
from trajstore.text import lines as text
from trajstore.text.literals import parse_json, parse_literal

_Record = msgspec.defstruct(
    "_Record",
    [
        (name, kind, None) if name in ("observation", "env_params") else (name, kind)
        for name, kind in FIELD_TYPES.items()
    ],
    forbid_unknown_fields=True,
    gc=False,
)
_decode = msgspec.json.Decoder(_Record).decode


class JsonlParser(Parser):
    format = "cloudai-jsonl"
    traits = (Trait.JOBS, Trait.PREFERRED)

    def parse(self, lines: list[bytes]) -> Rows:
        return build_rows(lines, decode_each(_decode, lines), self.fields, with_statuses=True)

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
