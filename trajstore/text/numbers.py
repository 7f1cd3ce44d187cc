"""Reading text that must be a number, such as a reward, as people, spreadsheets and array libraries spell it."""

from __future__ import annotations

import re

from trajstore import values
from trajstore.errors import InvalidValueError

# As spreadsheets, R, databases and W&B write an empty cell.
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "None", "null", "NULL", "-", "--", "\u2013", "\u2014"})
_LONGEST = values.MAX_DIGITS + 200
_MOST_WRAPPERS = 4
_WHOLE = re.compile(r"[-+]?[0-9]++(?:_[0-9]{3})*+")
_FLOAT = re.compile(r"[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|nan|inf|infinity)", re.I | re.A)
DECIMAL_COMMA = re.compile(r"[-+]?[0-9]++,[0-9]++(?:[eE][-+]?[0-9]++)?")
_GROUPED = re.compile(
    r"([-+]?[1-9][0-9]{0,2}([,.' \u00a0\u202f\u2019])[0-9]{3}(?:\2[0-9]{3})*+)(?:(?!\2)[.,]([0-9]++))?"
)
_ONE_GROUP = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_CALL = re.compile(
    r"(?:(?:torch|tf|np|numpy|jnp)\.)?(?:(?:meta)?tensor|(?:device)?array|decimal|(?:b?float|u?int)[0-9]*+)"
    r"\(([^,]+)(?:, *+\w++=.*)?\)",
    re.IGNORECASE,
)
_WRAPPERS = (
    _CALL,
    re.compile(r"<tf\.Tensor: [^=]*+=[^=]*+=[^=]*+=(.*)>"),
    re.compile(r"\[([^,]+)\]"),
    re.compile(r"\(([^,]+),\)"),
    re.compile(r"'([^']++)'?"),  # MLflow's download and spreadsheets put an apostrophe before a minus sign.
)


def read(text: str, delimiter: str = ",") -> int | float | None:
    """The number, or None if the text spells none. One that could be either of two is an `InvalidValueError`.

    Where semicolons separate the cells, a lone comma marks decimals.
    """
    text = text.strip().replace("\u2212", "-").replace("\u221e", "inf")
    if len(text) > _LONGEST:
        return None
    if text.endswith("%"):
        number = _bare(text[:-1].rstrip(), delimiter)
        digits, _, exponent = repr(number).partition("e")  # Dividing would make 0.07% a little more than 0.0007.
        return _bare(f"{digits}e{int(exponent or 0) - 2}", delimiter)
    if text.startswith("(") and text.endswith(")") and _bare(text[1:-1], delimiter) is not None:
        raise InvalidValueError(f"the brackets in {text[:30]!r} could mean a negative number; write it with a sign")
    number = _bare(text, delimiter)
    return _unwrapped(text) if number is None else number


def printed_scalar(text: str) -> int | float | None:
    """The number in what an array library prints for one, such as `tensor(0.9, device='cuda:0')`."""
    return _unwrapped(text) if len(text) <= _LONGEST and _CALL.fullmatch(text) else None


def as_metric(value: object) -> object:
    """The value itself, unless it is the printed text of a scalar, as Ray and pandas write a tensor."""
    if type(value) is not str or not value.endswith(")"):
        return value
    number = printed_scalar(value)
    return value if number is None else number


def _unwrapped(text: str) -> int | float | None:
    for _ in range(_MOST_WRAPPERS):
        match = next(filter(None, (wrapper.fullmatch(text) for wrapper in _WRAPPERS)), None)
        if match is None:
            break
        text = match[1].strip()
    return _plain(text)


def _plain(text: str) -> int | float | None:
    if _WHOLE.fullmatch(text):
        if len(text.lstrip("-+")) > values.MAX_DIGITS:
            raise InvalidValueError(values.TOO_MANY_DIGITS)
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else None


def _bare(text: str, delimiter: str) -> int | float | None:
    if (number := _plain(text)) is not None:
        return number
    if DECIMAL_COMMA.fullmatch(text):
        if delimiter != ";" and _ONE_GROUP.fullmatch(text):
            raise InvalidValueError(f"the comma in {text!r} could mark decimals or thousands; write it with a point")
        return float(text.replace(",", "."))
    if match := _GROUPED.fullmatch(text):
        return _plain(match[1].replace(match[2], "") + (f".{match[3]}" if match[3] else ""))
    return None
