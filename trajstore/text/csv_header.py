"""Finding the header of a CSV file, and with it the delimiter."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

from trajstore.errors import InvalidValueError
from trajstore.text import cells, csv_records
from trajstore.text.encodings import decode

INDEX_COLUMN = re.compile(r"|unnamed: \d+", re.IGNORECASE)  # As pandas writes it, and then saves it again.


@dataclass(frozen=True)
class Header:
    line: bytes
    delimiter: str
    written: list[str]
    names: list[str]

    @cached_property
    def is_padded(self) -> bool:
        """Whether the names have spaces around them. If not, spaces around a cell's text are part of it."""
        return any(name != name.strip() for name in self.written if name.strip())

    def row(self, line: bytes) -> list[str]:
        """A line's cells, one for each name."""
        row = cells.split_row(decode(line), self.delimiter, len(self.names))
        return [cell.strip() for cell in row] if self.is_padded else row

    def refuse_repeats(self, line_number: int, single: Callable[[str], bool] | None = None) -> None:
        """Of any name, or only of those that must be `single`."""
        for name, count in Counter(self.names).items():
            if name and count > 1 and (single is None or single(name)):
                raise InvalidValueError(f"line {line_number}: the header has the column {name!r} twice; rename one")


def numbered(names: list[str]) -> list[str]:
    """The names, with `a.1` for a second `a`."""
    taken, counts, result = set(names), Counter[str](), []
    for name in names:
        new = name
        while name and counts[name] and new in taken:
            new = f"{name}.{counts[name]}"
            counts[name] += new in taken
        counts[name] += 1
        taken.add(new)
        result.append(new)
    return result


def read(
    lines: list[bytes], names_of: Callable[[list[str]], list[str]], fits: Callable[[list[str]], bool]
) -> Header | None:
    """The header that begins with the first line, if some delimiter gives names that fit."""
    for delimiter in sorted(cells.DELIMITERS, key=lambda mark: -lines[0].count(mark.encode())):
        line = csv_records.first(lines, delimiter) if lines[0].count(b'"') % 2 else lines[0]
        try:
            written = cells.split_cells(decode(line).replace(csv_records.BREAK, " "), delimiter)
        except InvalidValueError:
            continue
        if fits(names := names_of(written)):
            return Header(line, delimiter, written, names)
    return None


def usual_spelling(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.lower())


def dotted_names(written: list[str], known: Collection[str]) -> list[str]:
    """Names such as `action.tp`. A known first part may be written in any case. An index column's name is empty."""
    names = []
    for cell in written:
        name = cell.strip().lstrip("\ufeff")
        group, dot, key = name.partition(".")
        usual = usual_spelling(group)
        names.append(usual + dot + key if usual in known else "" if INDEX_COLUMN.fullmatch(name) else name)
    while names and not names[-1]:
        names.pop()
    return names
