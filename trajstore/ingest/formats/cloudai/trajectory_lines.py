"""Writing a record as one line of CloudAI's trajectory.csv or trajectory.jsonl, without the line's end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from trajstore import values
from trajstore.text import cells

CORE_COLUMNS = ["step", "action", "reward", "observation"]
_SCALARS = frozenset((str, int, float, bool, type(None)))


def record_line(record: dict[str, Any], header: list[str] | None) -> bytes:
    """CSV with these columns, or JSON if there are none."""
    if header is None:
        return values.to_json(record).encode()
    return csv_line([_cell(name, record.get(name, {} if name == "env_params" else None)) for name in header])


def csv_line(texts: Iterable[str]) -> bytes:
    """No text may hold a line break."""
    quoted = ['"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text for text in texts]
    return ",".join(quoted).encode(errors="backslashreplace")


def _cell(name: str, value: Any) -> str:
    """A repr, as CloudAI writes. Text that is safe on one line and in a spreadsheet stands bare in its own column."""
    if value is None:
        return ""
    is_bare = isinstance(value, str) and name not in CORE_COLUMNS and value.isprintable() and value[:1].isalnum()
    return value if is_bare and cells.guess_value(value) == value else repr(_listed(value))


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        is_flat = _SCALARS.issuperset(map(type, value.values()))
        return value if is_flat else {key: _listed(item) for key, item in value.items()}
    if isinstance(value, list):
        return value if _SCALARS.issuperset(map(type, value)) else list(map(_listed, value))
    return value.tolist() if hasattr(value, "tolist") else value
