"""`<name>.reset.json`: the first observation of the step log `<name>.jsonl`. It is any value, so its name tells."""

from __future__ import annotations

from trajstore import values
from trajstore.events import Trait
from trajstore.ingest.formats.protocol import File
from trajstore.ingest.formats.shared.documents import Document, DocumentFormat
from trajstore.ingest.formats.shared.step_rows import Call
from trajstore.text.literals import parse_json


class ResetObservation(DocumentFormat):
    name = "reset-observation"
    traits = (Trait.SUPPLEMENT,)

    def resembles(self, file: File) -> bool:
        return file.path.name.lower().removesuffix(".gz").endswith(".reset.json")

    def read(self, file: File) -> Document:
        observation = values.plain(parse_json(file.text()), "the observation")
        return Document([Call(step=0, observation=observation).record(start=True)])
