"""A user's labels, such as `driver=570`. They name what no result file says, and join the scope and the job key."""

from __future__ import annotations

import re
from collections.abc import Iterable

from trajstore import credentials
from trajstore.errors import InvalidValueError

_LABEL = re.compile(r"([\w.-]+)=([^,]+)")


def parse(given: Iterable[str]) -> str:
    """The one spelling of some `KEY=VALUE` labels: sorted and joined by commas. Empty if there are none."""
    found: dict[str, str] = {}
    for text in [given] if isinstance(given, str) else given:
        match = _LABEL.fullmatch(text) if isinstance(text, str) else None
        if match is None or not text.isprintable():
            raise InvalidValueError(f"a label must look like driver=570, with no comma; got {text!r}")
        if found.setdefault(match[1], match[2]) != match[2]:
            raise InvalidValueError(f"the label {match[1]} is given twice, as {found[match[1]]!r} and {match[2]!r}")
    return ",".join(f"{key}={value}" for key, value in sorted(credentials.mask(found).items()))


def labelled(scope: str, labels: str) -> str:
    """The scope of results that have these labels."""
    return f"{scope}+{labels}" if labels else scope
