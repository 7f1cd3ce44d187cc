"""Turning bytes into text.

Windows-1252 is told from damaged UTF-8 line by line, and by earlier lines only, so a row never reads differently once
its file has grown. A detector that judges whole files cannot promise that, and takes one damaged byte for Windows-1252.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain

from trajstore.errors import InvalidValueError

_UTF8_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")
_CONTEXT = 12
_CURE = "name its encoding with --encoding, or save the file as UTF-8"
_NOT_WINDOWS = re.compile(
    rb"""[\x00\x81\x8d\x8f\x90\x9d\xfe\xff]  # Unassigned, or far likelier to be damage.
       | [\xc2-\xf4](?:[\x80-\xbf]|\Z)       # A UTF-8 character, whole or cut short.
       | [\xc2\xc3](?![A-Z])                 # What is left of an accented letter.
    """,
    re.VERBOSE,
)


def checked_name(encoding: str) -> str:
    """Python's own name for a text encoding."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InvalidValueError(f"encoding: expected a name such as cp1251 or shift_jis, found {encoding!r}") from None
    return codecs.lookup(encoding).name


def as_utf8(head: bytes, rest: Iterator[bytes], named: str | None) -> Iterator[bytes]:
    """The pieces of a file, converted from the encoding that its first bytes show or, failing that, the `named` one.

    Bytes that the encoding does not allow become lone surrogates, so `decode` rejects just their line.
    """
    shown = json.detect_encoding(head)
    is_damage = shown.endswith(("-le", "-be")) and head[:8].count(0) != 4  # These NULs are not those of UTF-16.
    encoding = named if shown == "utf-8" or is_damage else shown
    if encoding is None or encoding == "utf-8-sig" or (encoding == named and _has_utf8(head)):
        return chain([head], rest)
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass" if "utf-16" in encoding else "surrogateescape")
    return (decoder.decode(piece).encode(errors="surrogatepass") for piece in chain([head], rest))


def _has_utf8(head: bytes) -> bool:
    """Whether it is UTF-8 beyond ASCII. The last character may be cut."""
    return not head.isascii() and "\ufffd" not in head.decode(errors="replace")[:-1]


def decode(line: bytes) -> str:
    """UTF-8, else Windows-1252 if nothing in the bytes suggests UTF-8. Joined files have a BOM on later lines."""
    try:
        return line.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        if _NOT_WINDOWS.search(line):
            raise InvalidValueError(f"{_fault(error)}; {_CURE}") from None
    return line.decode("cp1252")


def _fault(error: UnicodeDecodeError) -> str:
    if error.object.startswith((b"\xed\xb2", b"\xed\xb3"), error.start):  # See `as_utf8`.
        return "a byte does not fit the file's encoding"
    return f"byte {error.start + 1} (0x{error.object[error.start]:02x}) is not UTF-8"


class Utf8Witness:
    """Once a file has shown a UTF-8 character, a later line that is not UTF-8 is damaged.

    Before that, a damaged byte may pass for Windows-1252. So `warnings` tells of the file's first text read that way.
    """

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._told = False
        self._seen = False
        self._last = b""

    def skip(self, piece: bytes) -> None:
        """Take note of text that is not read as lines."""
        if not self._seen and not piece.isascii():
            self._seen = bool(_UTF8_CHARACTER.search(self._last + piece))
            self._told = True  # By the reading that took those lines.
        self._last = piece[-3:]

    def damaged(self, lines: list[bytes]) -> dict[bytes, str]:
        """Those of the next lines that must not be read as Windows-1252, each with the reason."""
        found = {}
        for line in () if all(map(bytes.isascii, lines)) else lines:
            self._seen = self._seen or bool(_UTF8_CHARACTER.search(line))
            if self._seen:
                try:
                    line.decode()
                except UnicodeDecodeError as error:
                    found[line] = f"{_fault(error)}, though the text before it is; save the file as UTF-8"
            elif not (self._told or line.isascii() or _NOT_WINDOWS.search(line)):
                self._told = True
                self.warnings.append(
                    f"it is not UTF-8, so it was read as Windows-1252, which gives {_first_accented(line)!r}; "
                    f"if that is wrong, {_CURE}"
                )
        return found


def _first_accented(line: bytes) -> str:
    index = next(index for index, byte in enumerate(line) if byte > 127)
    return line[max(index - _CONTEXT, 0) : index + _CONTEXT].decode("cp1252")
