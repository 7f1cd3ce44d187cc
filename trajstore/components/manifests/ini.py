"""`agentos.ini`: the flat shape as ini sections.

Lists may use single or double quotes, and `#` inside a value does not start a comment.
"""

from __future__ import annotations

import configparser
import json
import re
from typing import Any

from trajstore.components.manifests import sections
from trajstore.errors import InvalidValueError

_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LIST = re.compile(rf"\[\s*+((?:{_QUOTED}\s*+(?:,\s*+|(?=\])))*+)\]\s*+(?:[#;].*)?")
_FIRST_LINE = re.compile(r"^[ \t]*+([^\s#;].*)", re.MULTILINE)


def resembles(text: str) -> bool:
    first = _FIRST_LINE.search(text)
    return first is not None and bool(re.match(r"\[|\w+\s*=(?!=)", first[1]))


def load(text: str) -> dict[str, dict[str, Any]]:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(text)
    except configparser.DuplicateOptionError as error:
        raise InvalidValueError(f"[{error.section}]: line {error.lineno}: {error.option} is given twice") from None
    except configparser.DuplicateSectionError as error:
        raise InvalidValueError(f"[{error.section}]: line {error.lineno}: the section is given twice") from None
    except configparser.MissingSectionHeaderError as error:
        raise InvalidValueError(f"line {error.lineno}: expected a [section], found {error.line[:60]!r}") from None
    except configparser.ParsingError as error:
        number, lines = error.errors[0][0], text.split("\n")
        heading = next((line.strip() for line in reversed(lines[:number]) if parser.SECTCRE.match(line.strip())), "")
        found = lines[number - 1][:60]
        raise InvalidValueError(f"{heading}: line {number}: expected key = value, found {found!r}") from None
    return {name: _body(name, dict(parser[name])) for name in parser.sections()}


def _body(name: str, body: dict[str, Any]) -> dict[str, Any]:
    with sections.section(name):
        for key in body.keys() & {"file_path", "class_name", "python_path"}:
            if re.fullmatch(_QUOTED, body[key]):
                body[key] = body[key][1:-1]
            elif re.search(r"\s[#;]", body[key]):
                raise InvalidValueError(f"{key}: a comment needs a line of its own, or the value needs quotes")
        return body | {"dependencies": _list(body.get("dependencies") or "[]")}


def _list(text: str) -> list[str]:
    quoted = text[0] == text[-1] and text[0] in "'\""
    if match := _LIST.fullmatch(text[1:-1] if quoted else text):
        try:
            return [json.loads(item) if item[0] == '"' else item[1:-1] for item in re.findall(_QUOTED, match[1])]
        except ValueError:
            pass
    raise InvalidValueError(f"""expected dependencies as a list like ["a", 'b'], found {text[:80]!r}""")
