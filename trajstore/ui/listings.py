"""What the screens of episodes, rollouts and agents share: a page of a table, and values as text of bounded length."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from trajstore import values
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError
from trajstore.query.episodes import is_large_array
from trajstore.report import wording
from trajstore.report.question import Record
from trajstore.text.phrases import plural
from trajstore.ui.answers import Asked

PAGE_ROWS = 25
LONGEST_TEXT = 50_000
_MOST_FIELDS = 60
_MOST_ITEMS = 32


def order(asked: Asked, sorts: Mapping[str, str], default: str, *, last: str = "") -> str:
    """The ORDER BY for the asked column, which `sorts` maps to SQL. Rows that meet the condition `last` come last."""
    if not (name := asked.get("sort")):
        return default
    if name not in sorts:
        raise InvalidValueError(f"the table cannot be sorted by {name!r}, only by {', '.join(sorts)}")
    return f"{last and f'{last}, '}{sorts[name]} {'DESC' if asked.get('order') else 'ASC'} NULLS LAST, {default}"


def limits(asked: Asked) -> str:
    return f"LIMIT {PAGE_ROWS} OFFSET {asked.count('page') * PAGE_ROWS}"


def page(engine: Engine, query: str, parameters: Mapping[str, object], ordered: str, asked: Asked) -> Record:
    """The asked page of a query's `rows`, and their `total`."""
    rows = engine.records(f"FROM ({query}) ORDER BY {ordered} {limits(asked)}", parameters)
    is_all = len(rows) < PAGE_ROWS and not asked.count("page")
    total = len(rows) if is_all else engine.rows(f"SELECT count(*) FROM ({query})", parameters)[0][0]
    return {"rows": exact(rows), "total": total}


def exact(rows: Sequence[Record]) -> list[Record]:
    """Integers that JavaScript would round become text."""
    return [
        {name: str(value) if type(value) is int and abs(value) >= 2**53 else value for name, value in row.items()}
        for row in rows
    ]


def cut(text: str | None, longest: int) -> str | None:
    if text is None or len(text) <= longest:
        return text
    return f"{text[:longest]}… [{plural(len(text) - longest, 'more character')}]"


def fields(value: Any, longest: int) -> list[tuple[str, str | None]]:
    """A mapping as names and texts, or any other value as one text without a name."""
    if not isinstance(value, dict) or is_large_array(value):
        return [] if value is None else [("", cut(_text(value), longest))]
    shown = [(str(name)[:200], cut(_text(item), longest)) for name, item in list(value.items())[:_MOST_FIELDS]]
    return shown + [("…", plural(len(value) - _MOST_FIELDS, "more field"))] * (len(value) > _MOST_FIELDS)


def parsed(text: str | None) -> Any:
    return values.from_json(text or "null")


def _text(value: Any) -> str:
    """A long array is known by its start. Text is quoted only where it could be taken for another kind of value."""
    match value:
        case {"__array__": str(), "shape": list(shape)}:
            return f"array of shape ({', '.join(map(str, shape))})"
        case list() if value and all(type(item) in (int, float) for item in value):
            items = [f"{item:.6g}" if type(item) is float else str(item) for item in value[:_MOST_ITEMS]]
            more = [f"… {len(value) - _MOST_ITEMS:,} more"] * (len(value) > _MOST_ITEMS)
            return f"[{', '.join(items + more)}]"
        case str() if " " in value.strip() or "\n" in value:
            return value
        case float():
            return values.to_json(value)
    return wording.setting(value)
