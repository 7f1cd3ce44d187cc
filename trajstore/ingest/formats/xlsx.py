"""An Excel workbook. Each sheet that holds a table of trials is a run.

A sheet's rows become JSON lines with the cells' own types, each at its row's number.
"""

from __future__ import annotations

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, time, timedelta
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

from trajstore import identity, values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats import flat_table
from trajstore.ingest.formats.optuna import dataframe, repeats
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared import statuses
from trajstore.ingest.formats.shared.tables import JsonLines, Row, TableParser, Trial, is_header, json_object
from trajstore.ingest.options import Options
from trajstore.text import csv_header
from trajstore.text.lines import HEAD_LINES
from trajstore.text.literals import parse_literal

MOST_UNPACKED_BYTES = 256 << 20
_ZIP, _OLD_OR_ENCRYPTED = b"PK\3\4", b"\xd0\xcf\x11\xe0"
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3}\d+:[A-Z]{1,3}\d+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_OWN_COLUMNS = ("step", "action", "reward", "observation", "env_params")
_FAULT = ""  # No column has this name. Under it, a line says why its row cannot be read.


class _Unsaved(NamedTuple):
    """A formula that no spreadsheet program has worked out yet."""

    cell: str


class _Table(NamedTuple):
    parser: TableParser
    names: list[str]
    header_row: int


class Workbook(Format):
    name = "xlsx"
    suffixes = (".xlsx", ".xlsm")
    priority = 15

    def runs(self, file: File) -> list[Run] | None:
        if not self._is_workbook(file):
            return None
        runs, others = [], {}
        with _sheets(file.path) as sheets:
            for title, rows in sheets.items():
                head = list(islice(rows, HEAD_LINES))
                if table := _find(title, head, file.options):
                    key = ("sheet", file.source.run_id, title)
                    source = file.source._replace(
                        id=identity.short_id(*key),
                        run_id=identity.run_id(*key),
                        run=f"{file.source.run}/{title}" if len(sheets) > 1 else file.source.run,
                        text=b"".join(
                            line + b"\n" for line in _lines(chain(head, rows), table.names, table.header_row)
                        ),
                        salt=file.options._replace(direction=None).to_json().encode(),
                    )
                    runs.append(repeats.told_apart(Run(source, table.parser)))
                elif any(value is not None for row in head for value in row):
                    others[title] = head
        if not runs:
            raise InvalidValueError(_advice(others, file.options))
        if others:
            wanted = f"the column {file.options.reward!r}" if file.options.reward else "a table that needs no --reward"
            passed = f"these sheets lack {wanted}, and are left out: {', '.join(map(repr, others))}"
            runs[0].parser.note = ". Also, ".join(filter(None, (runs[0].parser.note, passed)))
        return runs

    def is_found_in_folder(self, file: File) -> bool:
        if file.path.name.startswith("~$") or not self._is_workbook(file):  # Excel's lock on an open workbook.
            return False
        with _sheets(file.path) as sheets:
            return any(_find(title, list(islice(rows, HEAD_LINES)), file.options) for title, rows in sheets.items())

    def _is_workbook(self, file: File) -> bool:
        magic, has_name = file.start[:4], file.path.suffix.lower() in self.suffixes
        if has_name and magic == _OLD_OR_ENCRYPTED:
            raise InvalidValueError("the workbook has a password or Excel 97's format; save it as a plain .xlsx file")
        if magic != _ZIP or has_name or not zipfile.is_zipfile(file.path):
            return magic == _ZIP and has_name
        with zipfile.ZipFile(file.path) as archive:
            return "xl/workbook.xml" in archive.namelist()


FORMATS = [Workbook()]


@contextmanager
def _sheets(path: Path) -> Iterator[dict[str, Iterator[list[Any]]]]:
    """The rows of each sheet, by its title."""
    from openpyxl import load_workbook

    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about styles and extensions that saving it would lose.
        with _clear_errors():
            parts = [part for part in zipfile.ZipFile(stream).infolist() if "/media/" not in part.filename]
            if sum(part.file_size for part in parts) > MOST_UNPACKED_BYTES:
                raise InvalidValueError(
                    f"the workbook unpacks to more than {MOST_UNPACKED_BYTES >> 20} MiB; save its tables as CSV"
                )
            book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)

        def formulas(title: str) -> Any:
            return load_workbook(stream, read_only=True, keep_links=False)[title]

        with closing(book):
            yield {sheet.title: _rows(sheet, formulas) for sheet in book.worksheets}


@contextmanager
def _clear_errors() -> Iterator[None]:
    try:
        yield
    except InvalidValueError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib, the XML parser or its own checks raise.
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise InvalidValueError(f"the workbook is damaged or incomplete: {cause}") from None


def _rows(sheet: Any, formulas: Any) -> Iterator[list[Any]]:
    """A cell that is merged with those below it gives its value to them."""
    from openpyxl.utils import range_boundaries

    def cells(sheet: Any) -> Any:
        sheet.reset_dimensions()  # The size that a sheet states may be wrong.
        return sheet.iter_rows()

    with _clear_errors():
        with sheet._get_source() as source:  # When it streams a sheet, openpyxl tells neither of the two things below.
            xml = source.read()
        merged = defaultdict(list)
        for area in _MERGED.findall(xml):
            left, top, _, bottom = range_boundaries(area.decode())
            merged[top].append(((left or 1) - 1, bottom or 0))
        written = cells(formulas(sheet.title)) if _FORMULA.search(xml) else repeat(())
        del xml
        carried: dict[int, tuple[Any, int]] = {}
        for number, (saved, as_written) in enumerate(zip(cells(sheet), written, strict=False), 1):
            row = [_plain(cell.value) for cell in saved]
            for index, cell in enumerate(as_written):
                if cell.data_type == "f" and saved[index].value is None and saved[index].data_type != "str":
                    row[index] = _Unsaved(cell.coordinate)
            carried = {index: pair for index, pair in carried.items() if number <= pair[1]}
            for index, (value, _) in carried.items():
                row += [None] * (index + 1 - len(row))
                row[index] = value
            carried |= {index: (row[index], bottom) for index, bottom in merged.get(number, ()) if index < len(row)}
            yield row


def _plain(value: Any) -> Any:
    """A workbook has one kind of number, and programs differ in whether they write 1 or 1.0."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    return str(value) if isinstance(value, date | time) else None if value == "" else value


def _names(row: list[Any]) -> list[str]:
    """An index column before the first name has none. A nameless column between others may be a parameter."""
    names = ["" if value is None else str(value).strip() for value in row]
    named = [index for index, name in enumerate(names) if not csv_header.INDEX_COLUMN.fullmatch(name)]
    if len(named) < 2:
        return []
    names = ["" if at < named[0] else name or f"column{at + 1}" for at, name in enumerate(names[: named[-1] + 1])]
    return csv_header.numbered(names)


def _lines(rows: Iterator[list[Any]], names: list[str], header_row: int) -> Iterator[bytes]:
    write = values.JsonWriter().write
    unnamed = names.count("")
    is_optunas = {"number", "datetime_start", "datetime_complete"} <= set(names)
    other_header = 0  # The number of its row, while the rows are under it.
    for number, row in enumerate(rows, 1):
        record = {name: value for name, value in zip(names, row, strict=False) if name and value is not None}
        if labels := [value for value in row[:unnamed] if isinstance(value, str)]:  # That is where pandas puts "mean".
            record = {"index": labels[0]} | record
        if is_optunas and not isinstance(record.get("duration"), str):
            record.pop("duration", None)  # pandas writes it as a number of days. The two times say the same.
        if unsaved := [value.cell for value in record.values() if isinstance(value, _Unsaved)]:
            record = {_FAULT: f"{unsaved[0]} has a formula without a saved value; open the workbook and save it"}
        is_above = number <= header_row
        if not is_above and not any(type(value) in (int, float) for value in row) and is_header(names, _names(row)):
            other_header = 0 if _names(row) == names else number
        if other_header and any(value is not None for value in row):
            record = {
                _FAULT: f"the header in row {other_header} has other columns than the first header; "
                "put each table in a sheet of its own"
            }
        elif is_above or (names[-1] in row and _names(row) == names):
            record, other_header = {}, 0
        yield write(record) if record.keys() - {"index"} else b""


def _find(title: str, head: list[list[Any]], options: Options) -> _Table | None:
    """The first row that is the header of a known table. Those above it are titles."""
    for number, row in enumerate(head, 1):
        names = _names(row)
        columns = [name for name in names if name]
        if not any(name.lower() == "reward" or name == options.reward or "params" in name.lower() for name in columns):
            continue
        lines = [values.JsonWriter().write(dict.fromkeys(columns)), *filter(None, _lines(iter(head), names, number))]
        try:
            if (parser := _recognise(columns, lines, options)) is None:
                continue
            written = [str(cell).strip() for cell in row if cell is not None]
            repeated = {name for name in written if written.count(name) > 1}
            asked = {options.reward, options.step, *options.params} if options.reward else repeated
            if unclear := repeated & asked:
                raise InvalidValueError(f"the header has the column {min(unclear)!r} twice")
        except InvalidValueError as error:
            raise InvalidValueError(f"sheet {title!r}, row {number}: {error}") from None
        parser.table = _Cells(columns, title)
        if not isinstance(parser, repeats.MarkedParser):  # That one asks whichever table it has.
            parser.fingerprint = parser.table.fingerprint
        return _Table(parser, names, number)
    return None


def _recognise(columns: list[str], lines: list[bytes], options: Options) -> TableParser | None:
    if parser := dataframe.recognise(lines, options, "xlsx"):
        return parser
    own = {name.lower(): name for name in columns if name.lower() in _OWN_COLUMNS}
    if not {"step", "action", "reward"} <= own.keys() or options.params or options.reward not in (None, own["reward"]):
        return flat_table.recognise(lines, options, "xlsx")

    def trial(row: Row) -> Trial:
        step, action, reward, observation, env_params = (row.pop(own.get(name, name), None) for name in _OWN_COLUMNS)
        extra = row if env_params is None else row | {"env_params": _literal(env_params)}
        status, error, final, _ = statuses.outcome(row)
        return Trial(step, _literal(action), reward, _literal(observation), extra, status, final, error=error)

    return TableParser("trajectory-xlsx", JsonLines(), trial, direction=options.direction)


def _literal(value: object) -> object:
    return parse_literal(value) if isinstance(value, str) and value.lstrip().startswith(("{", "[")) else value


class _Cells(JsonLines):
    def __init__(self, names: list[str], title: str) -> None:
        super().__init__(names)
        self._title = title

    def row(self, line: bytes) -> Row:
        row = super().row(line)
        if _FAULT in row:
            raise InvalidValueError(f"sheet {self._title!r}: {row[_FAULT]}")
        return row

    def fingerprint(self, line: bytes) -> bytes:
        """Saving a workbook may round its numbers to 15 digits, and the user may move a column."""
        cells = json_object(line).items()
        return repr(
            sorted((name, f"{cell:.15g}" if type(cell) is float else repr(cell)) for name, cell in cells)
        ).encode()


def _advice(sheets: dict[str, list[list[Any]]], options: Options) -> str:
    for title, head in sheets.items():
        if names := [name for name in max(map(_names, head[:10]), key=len) if name]:
            advice = flat_table.advice([values.JsonWriter().write(dict.fromkeys(names))], options)
            if advice:
                return f"no sheet of the workbook holds a known table. Sheet {title!r}: {advice}"
    return "no sheet of the workbook holds a table"
