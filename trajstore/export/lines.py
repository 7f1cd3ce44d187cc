"""CSV and JSON Lines in bulk, by the rules of `text_formats`. DuckDB builds each line, and Python copies buffers."""

from __future__ import annotations

import io
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from trajstore import values
from trajstore.export import text_formats
from trajstore.export.selection import Selection
from trajstore.projection.database import identifier, literal

_NOT_STRICT = r"NaN|Infinity|[\x7f-\x9f\x{2028}-\x{202e}\x{2066}-\x{2069}]"
_FORMULA = literal(r"^(?:[\s\pZ\x0b\x1c-\x1f\x85]*[-=+@]|[\t\r])")
_NUMBER = literal(text_formats.NUMBER.pattern)


def write_csv(selection: Selection, file: BinaryIO) -> int:
    header = io.StringIO()
    text_formats.write_csv(header, selection.columns, [])
    cells = [_csv_cell(f"#{place}", kind) for place, kind in enumerate(selection.types, 1)]
    line = "concat(" + ", ',', ".join(cells) + ")"
    if len(cells) == 1:
        line = f"""coalesce(nullif({line}, ''), '""')"""  # Readers skip a blank line.
    count, pending, on_terminal = 0, header.getvalue().encode(), file.isatty()
    for batch in selection.batches([f"{line} || chr(13) || chr(10)"]):
        lines = batch.column(0)
        if on_terminal:
            texts = [pending.decode(), *lines.to_pylist()]
            file.write("".join(f"{text_formats.inert(text[:-2])}\n" for text in texts if text).encode())
        else:
            file.writelines([pending, _joined(lines)])
        count, pending = count + len(lines), b""
    return count


def _csv_cell(column: str, kind: str) -> str:
    if kind in ("DOUBLE", "FLOAT"):
        return f"if(isfinite({column}), {column}::VARCHAR, to_json({column})::VARCHAR)"
    if kind in ("BOOLEAN", "BIGINT", "INTEGER", "HUGEINT"):
        return f"{column}::VARCHAR"
    is_nested = kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "TUPLE"))
    text = f"to_json({column})::VARCHAR" if is_nested else f"{_json_value(column, kind)}::VARCHAR"
    is_formula = f"regexp_matches({text}, {_FORMULA}) AND NOT regexp_full_match({text}, {_NUMBER})"
    quoted = f"""replace({text}, '"', '""') || '"'"""
    needs_quotes = " OR ".join(f"contains({text}, chr({ord(char)}))" for char in '",\r\n')
    return f"""CASE
        WHEN {needs_quotes} THEN if({is_formula}, '"' || chr(39), '"') || {quoted}
        WHEN {is_formula} THEN chr(39) || {text}
        ELSE {text}
    END"""


def _json_value(column: str, kind: str) -> str:
    if kind == "BLOB":
        return f"base64({column})"
    return f"replace({column}::VARCHAR, ' ', 'T')" if kind.startswith("TIMESTAMP") else column


def write_jsonl(selection: Selection, file: BinaryIO) -> int:
    fields = [
        f"{identifier(name)} := {_json_value(f'#{place}', kind)}"
        for place, (name, kind) in enumerate(zip(selection.columns, selection.types, strict=True), 1)
    ]
    count = 0
    for batch in selection.batches([f"to_json(struct_pack({', '.join(fields)}))::VARCHAR || chr(10)"]):
        lines = batch.column(0)
        doubtful = pc.match_substring_regex(lines, _NOT_STRICT)
        if doubtful.true_count:
            texts = lines.filter(doubtful).to_pylist()
            strict = [f"{text_formats.strict_json(values.from_json(text))}\n" for text in texts]
            lines = pc.replace_with_mask(lines, doubtful, pa.array(strict, lines.type))
        file.write(_joined(lines))
        count += len(lines)
    return count


def _joined(lines: Any) -> Any:
    whole = pa.ListArray.from_arrays([0, len(lines)], lines.cast(pa.string()))
    return pc.binary_join(whole, "")[0].as_buffer()
