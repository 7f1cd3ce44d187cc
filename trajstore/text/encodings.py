"""Turning bytes into text with Python's codecs.

Each line is decoded on its own, so a row never reads differently once its file has grown. Detectors such as chardet and
charset_normalizer judge whole files: one damaged byte makes them misread every accent in a UTF-8 file.
"""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from trajstore.errors import InvalidValueError

CURE = "name its encoding with --encoding, or save the file as UTF-8"
_CONTEXT = 12
# The last two bytes are left out: they are far likelier to be the byte order mark of a joined file than letters.
_WINDOWS_1252 = {bytes([byte]): bytes([byte]).decode("cp1252", "ignore") for byte in range(0x80, 0xFE)}
_SURROGATES = tuple(bytes([0xED, byte]) for byte in range(0xA0, 0xC0))  # See `as_utf8`.


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    if error.object.startswith(_SURROGATES, error.start):
        raise InvalidValueError(f"a byte does not fit the file's encoding; {CURE}")
    if letter := _WINDOWS_1252.get(error.object[error.start : error.end]):
        return letter, error.end
    raise InvalidValueError(f"byte {error.start + 1} (0x{error.object[error.start]:02x}) is not UTF-8; {CURE}")


codecs.register_error("trajstore.windows-1252", _as_windows_1252)


def decode(line: bytes) -> str:
    """A byte that is not UTF-8 is read as Windows-1252. Joined files have a byte order mark on later lines."""
    return line.decode("utf-8", "trajstore.windows-1252").removeprefix("\ufeff")


def windows_1252_warning(lines: list[bytes], first_number: int) -> list[str]:
    """A warning about the first line that is read as Windows-1252, since that may be another encoding or damage."""
    for number, line in () if all(map(bytes.isascii, lines)) else enumerate(lines, first_number):
        with suppress(InvalidValueError):  # The line is rejected, which has its own message.
            text, marked = decode(line), line.decode("utf-8-sig", "replace")
            if text != marked:
                at = marked.index("\ufffd")
                return [
                    f"line {number}: it is not UTF-8, so it was read as Windows-1252, which gives "
                    f"{text[max(at - _CONTEXT, 0) : at + _CONTEXT]!r}; if that is wrong, {CURE}"
                ]
    return []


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
