"""Finding credentials that are written out in Python source.

The rules for settings would take `OBS_KEY = "observation"` and `token = read()` for secrets. So only literal text
counts here, and under a name that merely ends in KEY or TOKEN only if it looks random.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from trajstore import credentials
from trajstore.components.files import parsed

_TOKEN_OR_URL = re.compile(r"://[^\s\"'`]+|[\w-]{24,}")
_PLACEHOLDER = re.compile(r"[{<$]|%[s(]|(?i:://user(name)?:pass(word)?@)")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^\w-]*+n?[^\w-]*+[A-Za-z0-9+/]{20}")
_RANDOM = re.compile(r"(?=[A-Za-z]{0,15}\d)[A-Za-z0-9]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CERTAIN = re.compile(r"(?i)(password|passwd|passphrase|secret(_?key)?)$")
_SHORTEST = 6


def line_with_credential(source: bytes) -> int | None:
    text = source.decode(errors="replace")
    places = [found.start() for found in _PRIVATE_KEY.finditer(text)]
    for found in _TOKEN_OR_URL.finditer(text):
        if not _PLACEHOLDER.search(found[0]) and credentials.mask_text(found[0]) != found[0]:
            places.append(found.start())
    lines = [text.count("\n", 0, min(places)) + 1] if places else []
    for node in ast.walk(parsed(source)):
        for name, value in _named_values(node):
            if isinstance(value, ast.Constant) and isinstance(value.value, str) and _is_secret(name, value.value):
                lines.append(value.lineno)
    return min(lines, default=None)


def _is_secret(name: str, value: str) -> bool:
    if len(value) < _SHORTEST or " " in value or _PLACEHOLDER.match(value) or not credentials.is_secret(name, value):
        return False
    is_certain = credentials.is_well_known(name) or _CERTAIN.search(name)
    is_a_name = name.lower() in value.lower() or re.fullmatch(r"[A-Z]+(_[A-Z]+)+", value)
    return bool((is_certain and not is_a_name) or _RANDOM.search(value))


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    match node:
        case ast.Assign(targets, value):
            yield from ((_name(target), value) for target in targets)
        case ast.AnnAssign(target, _, given):
            yield _name(target), given
        case ast.keyword(str(name), value):
            yield name, value
        case ast.Dict(keys, values):
            yield from zip(map(_name, keys), values, strict=True)
        case ast.Call(_, [ast.Constant(str(name)), value]):  # Such as os.environ.setdefault("HF_TOKEN", "...").
            yield name, value
        case ast.arguments():
            named = zip(reversed(node.posonlyargs + node.args), reversed(node.defaults), strict=False)
            for argument, default in (*named, *zip(node.kwonlyargs, node.kw_defaults, strict=True)):
                yield argument.arg, default


def _name(target: ast.expr | None) -> str:
    match target:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Constant(str(name)):
            return name
        case ast.Subscript(_, key):
            return _name(key) if isinstance(key, ast.Constant) else ""
    return ""
