"""Which episodes and conversations a report's file holds. Their number and size are bounded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from trajstore.export.text_formats import strict_json
from trajstore.report.question import Record
from trajstore.ui.answers import Filed

LONGEST_TEXT = 4000
_MOST_SUBJECTS = 10
_MOST_EACH = 5
_MOST_IN_ALL = 30
_MOST_BYTES = 5_000_000


def spread(query: str, ordered: str, size: int) -> str:
    """A query for `size` of the rows, evenly spaced from the first to the last, each with their `total`."""
    return f"""
        SELECT *, count(*) OVER () AS total, row_number() OVER (ORDER BY {ordered}) - 1 AS rank FROM ({query})
        QUALIFY list_contains(list_transform(range({size}), lambda i: i * (total - 1) // {size - 1}), rank)
        ORDER BY rank
    """


def filed(
    name: str,
    subjects: Sequence[tuple[str, Record]],
    choose: Callable[[Record, int], list[Record]],
    opened: Callable[[Record], Filed],
) -> Iterator[Filed]:
    """The table `name` of each of the first subjects, with the rows that `choose` gives, and their screens."""
    subjects = subjects[:_MOST_SUBJECTS]
    for key, subject in subjects:
        rows = choose(subject, min(_MOST_EACH, _MOST_IN_ALL // len(subjects)))
        room = _MOST_BYTES // len(subjects)
        for screen in map(opened, rows):
            if (size := len(strict_json(screen.data))) <= room:
                room -= size
                yield screen
        yield Filed(name, {"id": key}, {"rows": rows, "total": rows[0]["total"] if rows else 0})
