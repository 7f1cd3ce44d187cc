"""The reference beside the SQL box. The queries themselves are run by `sql_box`."""

from __future__ import annotations

import re

from trajstore.engine import Engine
from trajstore.projection import catalog
from trajstore.report.question import Record
from trajstore.ui.answers import Asked, answer

_SIGNATURE = re.compile(r"CREATE MACRO \w+(\(.*?\)) AS\b", re.DOTALL)


@answer
def sql_reference(engine: Engine, asked: Asked) -> list[Record]:
    """The public views and macros, as their comments describe them. A view has no `parameters`."""
    return [_entry(name, text) for name, text in catalog.definitions().items() if not name.startswith("internal.")]


def _entry(name: str, text: str) -> Record:
    signature = _SIGNATURE.search(text)
    return {
        "name": name,
        "parameters": signature and " ".join(signature[1].split()),
        "about": catalog.description(name),
        "columns": [] if signature else list(catalog.column_comments(name).items()),
    }
