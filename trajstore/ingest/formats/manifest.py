"""Component manifests in ini or YAML. They have no rows: an ingest that meets one registers its components."""

from __future__ import annotations

from pathlib import Path

from trajstore.components import manifests, registration
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, reason
from trajstore.ingest.summary import IngestSummary, Notice
from trajstore.text.lines import printable


def load(engine: Engine, path: Path, summary: IngestSummary) -> None:
    name = printable(path)
    summary.files += 1
    summary.manifests.append(name)
    try:
        drafts = manifests.read(path, lambda message: summary.warnings.append(Notice(name, message)))
        _, new = registration.register(engine, drafts)
    except (OSError, InvalidValueError) as error:
        summary.problems.append(Notice(name, reason(error)))
    else:
        summary.new_components += new
        summary.unchanged_files += not new
