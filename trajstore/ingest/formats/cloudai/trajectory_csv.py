"""CloudAI's trajectory.csv, whose cells are Python reprs.

The bulk path rewrites a line into a JSON array bytewise. That is safe for two reasons. The line's skeleton, its
quotes, brackets and commas, must match a strict pattern. And each rewrite also inserts a tab, which JSON allows
between values but not in a string, so a rewrite that lands inside a string makes the line fail to decode.
"""

from __future__ import annotations

import copy
import re
from functools import cache, lru_cache, partial
from typing import Any

import msgspec

from trajstore.errors import InvalidValueError
from trajstore.events import Rows, Trait
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.formats.shared.bulk import FIELD_TYPES, BulkDecoder, lines_of, shapes_of
from trajstore.ingest.formats.shared.trial_rows import build_rows
from trajstore.text import cells, csv_header
from trajstore.text.literals import parse_literal

_NOT_SKELETON = bytes(set(range(256)) - set(b"\"'{}[],\\\n"))
_WORDS = [
    (b"np.True_", b"\ttrue\t"),
    (b"np.False_", b"\tfalse\t"),
    (b"True", b"true\t"),
    (b"False", b"false\t"),
    (b"None", b"null\t"),
]
_NUMPY_NUMBER = re.compile(
    rb"np\.(?:u?int(?:8|16|32|64)\((-?\d+)\)|float(?:16|32|64)\((-?\d+[.e][-+e\d]+|nan|-?inf)\))"
)
_FLAT_TUPLE = re.compile(rb"\(([^()\[\]{},\n]*+,[^()\[\]{}\n]*+)\)")
# The usual places only. A longer needle and a replacement of equal length halve the cost.
_MAPPING_VALUES = [(b'": True', b'":\ttrue'), (b'": False', b'":\tfalse'), (b'": None', b'":\tnull')]
_SAMPLE_SHAPES = 50
_FLAT_GROUPS = ("action", "observation", "env_params")


def _nested(opener: bytes, closer: bytes, commas: bool) -> bytes:
    """The skeleton of a container whose own kind of bracket is balanced, up to three deep."""
    other = rb"\[\]" if opener == rb"\{" else rb"{}"
    member = rb"'[^'\"\\]*+'|[," + other + b"]" if commas else rb"'[^'\"\\,]*+'|[" + other + b"]"
    pattern = b"%s(?:%s)*+%s" % (opener, member, closer)
    for _ in range(2):
        pattern = b"%s(?:%s|%s)*+%s" % (opener, member, pattern, closer)
    return pattern


def _cell_skeleton(name: str) -> bytes:
    if name in ("step", "reward"):
        return b""
    kinds = [(rb"\{", rb"\}"), (rb"\[", rb"\]")][: 2 if name == "observation" else 1]
    return b"(?:%s)" % b"|".join(b'"%s"|%s' % (_nested(*kind, True), _nested(*kind, False)) for kind in kinds)


class _Bulk:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names
        self._decoder = BulkDecoder(self._record_type, _rewrite_everywhere, _rewrite_nonfinite)
        self._fits = lru_cache(4096)(re.compile(b",".join(map(_cell_skeleton, names))).fullmatch)

    def _record_type(self, action: Any) -> type:
        types = FIELD_TYPES | {"action": action}
        return msgspec.defstruct(
            "Record",
            [(name, types[name]) for name in self._names],
            namespace={name: None for name in types if name not in self._names},
            array_like=True,
            forbid_unknown_fields=True,
            gc=False,
        )

    def decode(self, lines: list[bytes]) -> list[Any]:
        data = b"[%s]\n" % b"]\n[".join(lines)
        shapes = shapes_of(data)
        distinct = list(dict.fromkeys(shapes))
        data = data.replace(b'"', b"\t").replace(b"'", b'"')
        candidates = lines_of(_rewrite_as_needed(data, b"".join(distinct[:_SAMPLE_SHAPES]).replace(b"'", b'"')))
        skeletons = zip(distinct, lines_of(b"".join(distinct).translate(None, _NOT_SKELETON)), strict=True)
        if unfit := {shape for shape, skeleton in skeletons if len(skeleton) > 4096 or not self._fits(skeleton[1:-2])}:
            candidates = [b"" if shape in unfit else line for line, shape in zip(candidates, shapes, strict=True)]
        return self._decoder.decode(candidates, shapes)


def _rewrite_as_needed(data: bytes, sample: bytes) -> bytes:
    """Each rewrite is a pass over all the data. A line that needs another fails to decode, and gets them all."""
    if b"np." in sample:
        return _rewrite_everywhere(data)
    for word, replacement in _MAPPING_VALUES:
        if word in sample:
            data = data.replace(word, replacement)
    return data


def _rewrite_everywhere(data: bytes) -> bytes:
    if b"(" in data:
        data = _NUMPY_NUMBER.sub(lambda found: b"\t%s\t" % (found[1] or found[2]), data)
        data = _FLAT_TUPLE.sub(lambda found: b"\t[%s]\t" % found[1], data)
    for word, replacement in _WORDS:
        data = data.replace(word, replacement)
    return data


def _rewrite_nonfinite(line: bytes) -> bytes:
    return line.replace(b"nan", b"NaN\t").replace(b"inf", b"Infinity\t")


_bulk = cache(_Bulk)


class CsvParser(Parser):
    format = "cloudai-csv"
    traits = (Trait.JOBS,)

    def __init__(self, header: csv_header.Header, titles: list[bytes]) -> None:
        self.header = header.line
        self._names = names = header.names
        groups = set(_FLAT_GROUPS).difference(names)
        self._flat = {name: name.partition(".")[::2] for name in names if name.partition(".")[0] in groups}
        self._delimiter = header.delimiter
        self._preamble = {*titles, header.line}
        self._split = header.row
        self._is_plain = header.delimiter == "," and set(names) <= set(FIELD_TYPES)

    def is_filler(self, line: bytes) -> bool:
        if line[:1].isdigit():
            return line in self._preamble
        return line in self._preamble or cells.is_filler(line, self._preamble) or _columns(line) is not None

    def agrees_with(self, filler: bytes) -> bool | None:
        """Whether a header further down has the same columns in the same places. None if the line is no header."""
        if filler == self.header:
            return True
        found = _columns(filler)
        return None if found is None else (found.names, found.delimiter) == (self._names, self._delimiter)

    def for_head(self, lines: list[bytes]) -> CsvParser:
        """This parser, with a note if the first rows of flat columns look changed in a way that cannot be undone."""
        if not self._flat:
            return self
        noted = copy.copy(self)
        if self.header.isupper():
            noted.note = "the header is in capitals, and the names after its dots are taken as they are written"
        elif self._delimiter == "," and any(re.search(rb'(?:^|,)[ "]*(?:TRUE|FALSE)[ "]*(?:,|$)', x) for x in lines):
            noted.note = "TRUE and FALSE are read as text; if a spreadsheet wrote them, change them to True and False"
        return noted

    def parse(self, lines: list[bytes]) -> Rows:
        records = _bulk(tuple(self._names)).decode(lines) if self._is_plain else [None] * len(lines)
        return build_rows(lines, records, self.fields, with_statuses=True)

    def fields(self, line: bytes) -> dict[str, Any]:
        row = self._split(line)
        commas = cells.has_decimal_commas(row, self._delimiter)
        fields: dict[str, Any] = {}
        for name, cell in zip(self._names, row, strict=True):
            try:
                if name in ("step", "reward") or (name == "observation" and commas and cells.is_decimal_comma(cell)):
                    fields[name] = cells.parse_number(cell, self._delimiter)
                elif name in FIELD_TYPES:
                    fields[name] = parse_literal(cell) if cell.strip() else None
                elif name in self._flat:
                    group, key = self._flat[name]
                    value = cells.saved_value(cell, self._delimiter, decimal_commas=commas, name=name)
                    fields.setdefault(group, {})[key] = value
                elif name:
                    fields[name] = cells.saved_value(cell, self._delimiter, decimal_commas=commas, name=name)
            except InvalidValueError as error:
                raise InvalidValueError(f"{name}: {error}") from None
        return fields

    def is_whole(self, line: bytes) -> bool:
        return self._names[-1] in _FLAT_GROUPS and line.rstrip().endswith((b'"', b"]", b"}"))


def recognise(head: list[bytes]) -> Parser | None:
    for index, line in enumerate(head):
        if _may_be_header(line) and (parser := _parser_after(*head[: index + 1])):
            return parser.for_head(head[index + 1 :])
    return None


def _may_be_header(line: bytes) -> bool:
    return b"{" not in line and b"reward" in line.lower()


def _columns(line: bytes) -> csv_header.Header | None:
    def fits(names: list[str]) -> bool:
        return {"step", "reward"} <= set(names) and any(name.partition(".")[0] == "action" for name in names)

    names_of = partial(csv_header.dotted_names, known=FIELD_TYPES)
    return csv_header.read([line], names_of, fits) if _may_be_header(line) else None


@lru_cache(4)  # The files of a tree begin alike.
def _parser_after(*lines: bytes) -> CsvParser | None:
    """If the last of a file's first lines is a header."""
    *above, header = lines
    found = _columns(header)
    if found is None:
        return None
    found.refuse_repeats(len(lines))
    # A line above the header is a title only if it could not be a row or the torn start of one.
    titles = [line for line in above if not re.match(rb"\s*\d+(?:$|[,;\t|].*[^\s,;|])", line)]
    return CsvParser(found, titles)
