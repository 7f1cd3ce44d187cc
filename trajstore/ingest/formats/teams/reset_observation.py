"""`<name>.reset.json`: the first observation of the step log `<name>.jsonl`. It is any value, so its name tells."""

from __future__ import annotations

from trajstore import values
from trajstore.ingest.formats.protocol import Document, DocumentFormat
from trajstore.ingest.formats.shared.step_rows import Call
from trajstore.text.literals import parse_json


def _resembles(name: str, head: bytes) -> bool:
    return name.lower().removesuffix(".gz").endswith(".reset.json")


def _read(text: str) -> Document:
    return Document([Call(step=0, observation=values.plain(parse_json(text), "the observation")).record(start=True)])


FORMAT = DocumentFormat("reset-observation", "steps", _resembles, _read)
