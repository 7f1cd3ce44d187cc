"""Finding an episode, and what changed from one of its observations to the next."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from trajstore import values
from trajstore.errors import NotFoundError
from trajstore.query.database import Database

_ID = re.compile(r"[0-9a-f]{6,16}")


def find_episode(database: Database, name: str) -> str | None:
    """The id of the episode whose id equals or starts with `name`, or None."""
    query = "SELECT episode_id FROM episodes WHERE starts_with(episode_id, ?) ORDER BY 1 LIMIT 20"
    found = [row[0] for row in database.rows(query, [name])] if _ID.fullmatch(name) else []
    if len(found) > 1:
        raise NotFoundError(f"several episodes' ids start with {name!r}: {', '.join(found)}")
    return found[0] if found else None


def only_episode(database: Database, run_id: str) -> str | None:
    """The id of the run's episode, if it has exactly one."""
    found = database.rows("SELECT episode_id FROM episodes WHERE run_id = ? LIMIT 2", [run_id])
    return str(found[0][0]) if len(found) == 1 else None


def is_large_array(value: Any) -> bool:
    """Whether this is what the tables hold in place of an array's values: its type and shape."""
    return isinstance(value, dict) and value.keys() == {"__array__", "shape"}


def changes(observations: Iterable[str | None]) -> Iterator[Any]:
    """Each observation, read from its JSON. A dict that follows a dict has only the keys that may have changed.

    The tables cannot say whether a large array has changed, so it is never left out.
    """
    before: Any = None
    for text in observations:
        seen = values.from_json(text or "null")
        if isinstance(seen, dict) and isinstance(before, dict) and not is_large_array(seen):
            yield {
                key: value
                for key, value in seen.items()
                if key not in before or repr(before[key]) != repr(value) or is_large_array(value)
            }
        else:
            yield seen
        before = before if seen is None else seen
