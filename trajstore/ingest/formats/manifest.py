"""Component manifests in ini or YAML. They have no rows: an ingest that meets one registers its components."""

from __future__ import annotations

import re

from trajstore.components import manifests, registration
from trajstore.engine import Engine
from trajstore.ingest.formats.protocol import File, Importer
from trajstore.ingest.summary import IngestSummary, Notice
from trajstore.text.lines import printable

_SIGNS = [
    (rb"\bclass_name\W? *[:=]", rb"\bfile_path\W? *[:=]"),
    (rb"(?m)^specs:", rb"type: *\W?(?:\w+repo|class|instance|filemodule)\b"),
    (rb"(?m)^\[agent\]", rb"(?m)^class *[:=]"),
]


class Manifest(Importer):
    name = "manifest"
    suffixes = (".ini", ".yaml", ".yml")

    def recognises(self, file: File) -> bool:
        if not file.path.name.lower().removesuffix(".gz").endswith(self.suffixes):
            return False
        return file.path.stem == "agentos" or any(
            all(re.search(sign, file.start.lower()) for sign in signs) for signs in _SIGNS
        )

    def load(self, file: File, engine: Engine, summary: IngestSummary) -> None:
        name = printable(file.path)
        summary.manifests.append(name)

        def warn(message: str) -> None:
            summary.warnings.append(Notice(name, message))

        _, new = registration.register(engine, manifests.read(file.path, warn), warn)
        summary.new_components += new
        summary.unchanged_files += not new


FORMATS = [Manifest()]
