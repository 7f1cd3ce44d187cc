"""The exact parser for cells that hold a Python repr or JSON. It knows a fixed grammar and evaluates nothing.

Beyond dicts, lists, tuples, strings, bytes, numbers, `True`, `False` and `None`, it reads bare `nan` and `inf`,
NumPy's scalar reprs, and `array([...])`, which becomes a list because its repr does not keep every digit.
"""

from __future__ import annotations

import json
import math
import re
from itertools import accumulate
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError

_TOKEN = re.compile(
    r"""\s*+(
        b?'(?:[^'\\]++|\\.)*+' | b?"(?:[^"\\]++|\\.)*+"
      | [-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?
      | [-+]?[A-Za-z_][\w.]*+
      | \S
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-7]{1,3}|.)", re.DOTALL)
_ESCAPED = dict(zip("\\'\"abfnrtv", "\\'\"\a\b\f\n\r\t\v", strict=True))
_NUMPY_SCALAR = re.compile(r"(?:np|numpy)\.(u?int|float|longdouble|str_|bytes_|bool)(?:\d*|_|c|p)")
_NUMPY_NUMBER = re.compile(
    r"np\.(?:u?int(?:8|16|32|64)\((-?\d++)\)|float(?:16|32|64)\((-?\d++[.e][-+e\d]++|nan|-?inf)\))"
)
_FLAT_TUPLE = re.compile(r"\(([^()\[\]{},]*+,[^()\[\]{}]*+)\)")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_decode_json = json.JSONDecoder().raw_decode
_ARRAY = ("array", "np.array")
_SCALAR_TYPES = {"int": int, "uint": int, "str_": str, "bytes_": bytes, "bool": bool}
_CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(["True", "true", "np.True_", "numpy.True_"], True),
    **dict.fromkeys(["False", "false", "np.False_", "numpy.False_"], False),
    **dict.fromkeys(["None", "null"], None),
    **dict.fromkeys(["nan", "NaN", "-nan", "np.nan"], math.nan),
    **dict.fromkeys(["inf", "+inf", "Inf", "Infinity", "np.inf"], math.inf),
    **dict.fromkeys(["-inf", "-Inf", "-Infinity", "-np.inf"], -math.inf),
}


def parse_literal(text: str) -> Any:
    """The plain value that `text` shows, or `InvalidValueError`."""
    if '"' in text and "\\" in text:  # JSON and Python read some escapes differently; valid JSON is JSON.
        try:
            return values.plain(parse_json(text))
        except InvalidValueError:
            pass
    elif "\\" not in text:
        try:
            return _parse_as_json(text)
        except ValueError:
            pass
    return _parse_tokens(text)


def _parse_as_json(text: str) -> Any:
    """The shortcut for text without escapes: respell what is outside the strings. `ValueError` decides nothing."""
    quote = '"' if '"' in text else "'"
    parts = text.split(quote)
    outside = '"'.join(parts[::2])
    if "(" in outside:
        if "np." in outside:
            outside = _NUMPY_NUMBER.sub(lambda match: f" {match[1] or match[2]} ", outside)
        outside = _FLAT_TUPLE.sub("[{0[1]}]".format, outside)
    might_be_deep = len(outside) > values.MAX_DEPTH and outside.count("[") + outside.count("{") > values.MAX_DEPTH
    if might_be_deep and _is_too_deep(outside):
        raise ValueError
    outside = outside.replace("True", "true").replace("False", "false").replace("None", "null")
    is_finite = "nan" not in outside and "inf" not in outside
    parts[::2] = (outside if is_finite else outside.replace("nan", "NaN").replace("inf", "Infinity")).split('"')
    respelled = '"'.join(parts)
    if is_finite:
        return values.from_json(respelled)
    value, end = _decode_json(respelled)
    if end != len(respelled):
        raise ValueError
    return value


def _is_too_deep(outside: str) -> bool:
    brackets = outside.encode().translate(None, _NOT_BRACKETS)
    return values.MAX_DEPTH + 1 in accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)


def _parse_tokens(text: str) -> Any:
    parser = _Parser(text)
    value = parser.value(parser.next(), 0)
    rest = parser.next()
    if rest:
        raise _unexpected(rest, "the end")
    return value


def parse_json(text: str) -> Any:
    """JSON as Python writes it, with bare `NaN` and `Infinity`. The caller checks the depth."""
    try:
        return values.from_json(text)
    except RecursionError:
        raise InvalidValueError(values.TOO_DEEP) from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}" if error.lineno > 1 else f"column {error.colno}"
        raise InvalidValueError(f"not JSON: {error.msg.removesuffix(' at')} at {place}") from None
    except ValueError:
        raise InvalidValueError(values.TOO_MANY_DIGITS) from None


def is_json(line: bytes) -> bool:
    try:
        parse_json(line.decode(errors="replace"))
    except InvalidValueError:
        return False
    return True


def _unexpected(token: str, wanted: str) -> InvalidValueError:
    return InvalidValueError(f"expected {wanted}, found {repr(token[:30]) if token else 'the end'}")


class _Parser:
    __slots__ = ("_tokens",)

    def __init__(self, text: str) -> None:
        self._tokens = _TOKEN.finditer(text.rstrip())

    def next(self) -> str:
        match = next(self._tokens, None)
        return match[1] if match else ""

    def expect(self, wanted: str) -> None:
        token = self.next()
        if token != wanted:
            raise _unexpected(token, repr(wanted))

    def value(self, token: str, depth: int) -> Any:
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if len(token) > 1 and token[-1] in "'\"":
            return _string(token)
        if token in ("{", "[", "("):
            if depth >= values.MAX_DEPTH:
                raise InvalidValueError(values.TOO_DEEP)
            return self._mapping(depth + 1) if token == "{" else self._sequence("]" if token == "[" else ")", depth + 1)
        digits = token.lstrip("-+")
        if digits.isascii() and digits.lstrip(".")[:1].isdigit():
            if not digits.isdigit():
                return float(token)
            if len(digits) > values.MAX_DIGITS:
                raise InvalidValueError(values.TOO_MANY_DIGITS)
            if digits[0] == "0" and digits.strip("0"):
                raise _unexpected(token, "a number without leading zeros")
            return int(token)
        if scalar := _NUMPY_SCALAR.fullmatch(token):
            return self._numpy_scalar(token, scalar[1])
        if token in _ARRAY:
            return self._array(depth)
        raise _unexpected(token, "a value")

    def _mapping(self, depth: int) -> dict[Any, Any]:
        result = {}
        token = self.next()
        while token != "}":
            key = self.value(token, depth)
            self.expect(":")
            result[key if type(key) is str else values.as_key(key)] = self.value(self.next(), depth)
            token = self.next()
            if token == ",":
                token = self.next()
            elif token != "}":
                raise _unexpected(token, "',' or '}'")
        return result

    def _sequence(self, closer: str, depth: int) -> Any:
        result = []
        token = self.next()
        while token != closer:
            result.append(self.value(token, depth))
            token = self.next()
            if token == ",":
                token = self.next()
            elif token != closer:
                raise _unexpected(token, f"',' or {closer!r}")
            elif closer == ")" and len(result) == 1:
                return result[0]
        return result

    def _numpy_scalar(self, name: str, kind: str) -> Any:
        self.expect("(")
        token = self.next()
        if token[:1] in "{[(" or token in _ARRAY or _NUMPY_SCALAR.fullmatch(token):
            raise _unexpected(token, f"a plain value in {name}()")
        value = self.value(token, 0)
        self.expect(")")
        if type(value) is _SCALAR_TYPES.get(kind, float):
            return value
        if kind not in _SCALAR_TYPES and type(value) in (int, str):  # longdouble quotes its digits.
            try:
                return float(str(value))
            except ValueError:
                pass
        raise _unexpected(token, f"a value that fits {name}")

    def _array(self, depth: int) -> Any:
        self.expect("(")
        token = self.next()
        if token in _ARRAY:
            raise _unexpected(token, "a list")
        value = self.value(token, depth)
        token = self.next()
        while token == ",":
            keyword = self.next()
            self.expect("=")
            token = self.next()
            if keyword == "shape":
                if token != "(":
                    raise _unexpected(token, "a tuple")
                self.value(token, depth)
            elif keyword != "dtype":
                raise _unexpected(keyword, "dtype or shape")
            token = self.next()
        if token != ")":
            raise _unexpected(token, "')'")
        return value


def _string(token: str) -> str | bytes:
    text = token[2:-1] if token[0] == "b" else token[1:-1]
    try:
        if "\\" in text:
            text = _ESCAPE.sub(_unescape, text)
        return text.encode("latin-1") if token[0] == "b" else text
    except (ValueError, OverflowError):
        raise _unexpected(token, "a string with valid escapes") from None


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    if code[0] in "xuU":
        return chr(int(code[1:], 16))
    return _ESCAPED.get(code, match[0])
