"""The two short ways to write a format: a function that makes a trial of a line of text, or of a row of a table."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.protocol import File, Run
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.tables import Row, TableParser, Trial
from trajstore.text.lines import decode

_STATUSES = ("ok", "failed", "pruned", "rejected")
_VALUES = ("step", "action", "reward", "observation", "extra")


class _TextLines(tables.JsonLines):
    def row(self, line: bytes) -> Row:
        return {"line": decode(line)}

    def is_whole(self, line: bytes) -> bool:
        return False


def read_lines(
    file: File,
    name: str,
    trial: Callable[[str], Trial],
    *,
    skip: Callable[[str], bool] = lambda line: False,
    direction: str | None = None,
) -> list[Run]:
    """The file as one run with a trial on each line, except for blank lines and those to `skip`."""

    def is_skipped(line: bytes) -> bool:
        return skip(line.decode(errors="replace").removeprefix("\ufeff"))

    return _runs(file, name, _TextLines(), lambda row: trial(row["line"]), direction, is_skipped)


def read_table(
    file: File, name: str, trial: Callable[[Row], Trial], *, columns: Collection[str], direction: str | None = None
) -> list[Run] | None:
    """The file as one run with a trial in each row, if it is a CSV or JSON Lines table with these columns."""
    table = tables.find(file.head, set(columns).issubset)
    return None if table is None else _runs(file, name, table, trial, direction)


def _runs(
    file: File,
    name: str,
    table: tables.Table,
    trial: Callable[[Row], Trial],
    direction: str | None,
    skip: Callable[[bytes], bool] | None = None,
) -> list[Run]:
    if direction not in (None, "maximize", "minimize"):
        raise ValueError(f"direction must be 'maximize' or 'minimize', not {direction!r}")

    def checked(row: Row) -> Trial:
        try:
            found = trial(row)
        except KeyError as error:
            raise InvalidValueError(f"the record has no {error}") from None
        except (ValueError, IndexError) as error:
            raise InvalidValueError(str(error)) from None
        if not isinstance(found, Trial) or found.status not in _STATUSES:
            raise TypeError(f"expected a Trial whose status is {' or '.join(_STATUSES)}, found {found!r:.200}")
        return replace(found, **{name: values.plain(getattr(found, name), name) for name in _VALUES})

    parser = TableParser(name, table, checked, direction=file.options.direction or direction, skip=skip)
    parser.uses_options = False
    return tables.runs(file.source, parser, table)
