"""Prints data to stdout and messages to stderr.

Stored text is escaped so that it cannot control a terminal or run as a spreadsheet formula.
"""

from __future__ import annotations

import enum
import itertools
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trajstore.export.text_formats import as_text, inert, strict_json, write_csv, write_json
from trajstore.report import layout
from trajstore.text.phrases import plural

if TYPE_CHECKING:
    from trajstore.query.result import Result

SHOWN_ROWS = 200  # The default row limit for the tables that `show` and `search` print.


class Format(enum.StrEnum):
    table = "table"
    json = "json"
    jsonl = "jsonl"
    csv = "csv"


def tell(message: str) -> None:
    print(inert(message, keep="\n"), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    tell(f"warning: {message}")


def print_result(result: Result, form: Format) -> None:
    print_rows(result.columns, result.decoded() if form in (Format.json, Format.jsonl) else result, form)


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]], form: Format) -> None:
    if form is Format.table:
        _print_table(columns, rows)
    elif form is Format.csv:
        write_csv(sys.stdout, columns, rows)
    else:
        write_json(sys.stdout, columns, rows, lines=form is Format.jsonl)


def print_records(columns: Sequence[str], records: Iterable[Mapping[str, Any]], form: Format) -> None:
    print_rows(columns, ([record[name] for name in columns] for record in records), form)


def filled_columns(records: Sequence[Mapping[str, Any]]) -> list[str]:
    """The reward, and the other columns in which some record has a value."""
    return [name for name in records[0] if name == "reward" or any(record[name] is not None for record in records)]


def print_record(record: Mapping[str, Any], form: Format) -> None:
    """Print one record. The table format has one line for each field that is not None."""
    if form is Format.table:
        width = max(map(len, record))
        for name, value in record.items():
            if value is not None:
                print(f"{name:<{width}}  {inert(as_text(value))}")
    elif form is Format.csv:
        write_csv(sys.stdout, list(record), [list(record.values())])
    else:
        print(strict_json(record))


def _print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table. Cells are shortened only to fit a terminal, never in piped output."""
    rows = iter(rows)
    first = list(itertools.islice(rows, layout.SIZING_ROWS))
    numeric = [all(type(row[at]) in (int, float) or row[at] is None for row in first) for at in range(len(columns))]
    texts = (
        ["NULL" if value is None else as_text(value) for value in row]
        for row in itertools.chain([columns], first, rows)
    )
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    for line in layout.aligned(texts, numeric, rule=True, room=room):
        print(line)


def rounded(value: Any) -> Any:
    """Round a float to six significant digits for display in a table."""
    return float(f"{value:.6g}") if type(value) is float else value


def row_limit(limit: int | None, form: Format) -> int | None:
    """How many rows to print, given `--limit`. None means all."""
    return SHOWN_ROWS if limit is None and form is Format.table else limit


def tell_rest(shown: int | None, count: int, noun: str) -> None:
    if shown is not None and count > shown:
        tell(f"showing {shown:,} of {plural(count, noun)}; --limit shows more")
