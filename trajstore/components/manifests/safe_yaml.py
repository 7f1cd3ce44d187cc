"""YAML as plain values, built from PyYAML's events: no tag constructs an object, and depth and aliases are bounded.

Keys, and values that name something, stay the text that was written: the release `1.10` is not the number 1.1.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import yaml

from trajstore import values
from trajstore.errors import InvalidValueError

_STANDARD = "tag:yaml.org,2002:"
_NAMING = frozenset(("name", "version", "hash", "dependencies", "repo", "path", "file_path", "class_name", "aliases"))
_ARGUMENTS = frozenset(("args", "kwargs"))
_FREE_EXPANSION = 1_000_000  # Characters that aliases may stand for, beyond ten times the file's own.


def load(text: str, warn: Callable[[str], None]) -> Any:
    reader = _Reader(text, warn)
    try:
        return reader.document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else reader.line
        raise InvalidValueError(f"{reader.place(line)}: broken YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidValueError(f"{reader.place(reader.line)}: {str(error).splitlines()[0]}") from None


class _Reader:
    def __init__(self, text: str, warn: Callable[[str], None]) -> None:
        self._events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._scalars: Any = yaml.SafeLoader("")
        self._warn = warn
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size, self._limit = 0, 12 * len(text) + _FREE_EXPANSION
        self._keys: list[str] = []
        self._section = ""
        self.line = 1

    def place(self, line: int) -> str:
        return f"{f'[{self._section[:200]}]: ' if self._section else ''}line {line}"

    def _next(self) -> Any:
        event: Any = next(self._events)
        self.line = event.start_mark.line + 1
        return event

    def document(self) -> Any:
        found = None
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                if found is not None:
                    raise ValueError("a manifest is one YAML document, and here a second one ends")
                found = value
        return found

    def _value(self, event: Any, depth: int, *, is_key: bool = False) -> Any:
        if depth > values.MAX_DEPTH:
            raise ValueError(values.TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(f"the alias *{event.anchor} has no finished anchor before it")
            value, size = self._anchors[event.anchor or ""]
            self._size += size
            if self._size > self._limit:
                raise ValueError(f"aliases expand the file to more than {self._limit:,} characters")
            return value
        tag = (event.tag or "").removeprefix(_STANDARD)
        if tag not in ("", "!", "str", "int", "float", "bool", "null", "map", "seq"):
            raise ValueError(f"the tag {tag} is not allowed in a manifest")
        before = self._size
        self._size += 1
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = event.value if is_key else self._scalar(event, tag)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                value.append(self._value(item, depth + 1))
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - before)
        return value

    def _scalar(self, event: Any, tag: str) -> Any:
        if not tag:
            tag = self._scalars.resolve(yaml.ScalarNode, event.value, event.implicit).removeprefix(_STANDARD)
            keys = self._keys
            names = keys and (keys[-1] in _NAMING or keys[-2:-1] in (["dependencies"], ["aliases"]))
            if names and tag != "null" and _ARGUMENTS.isdisjoint(keys):
                return event.value
        if tag not in ("int", "float", "bool", "null"):
            return event.value
        if len(event.value) > values.MAX_DIGITS:
            raise ValueError(values.TOO_MANY_DIGITS)
        try:
            return getattr(self._scalars, f"construct_yaml_{tag}")(yaml.ScalarNode(_STANDARD + tag, event.value))
        except (LookupError, ValueError, OverflowError):
            raise ValueError(f"{event.value[:60]!r} is no {tag}") from None

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = self._value(event, depth, is_key=True)
            if not isinstance(key, str):
                raise ValueError(f"expected a key as text, found {repr(key)[:60]}")
            if self._keys in ([], ["components"], ["specs"], ["repos"]):
                self._section = key
            if key in own:
                self._warn(f"{self.place(self.line)}: duplicate key {key!r}; the last one wins")
            self._keys.append(key)
            value = self._value(self._next(), depth)
            self._keys.pop()
            if key == "<<" and not getattr(event, "style", None):
                for other in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise ValueError("<< merges only maps")
                    merged |= other
            else:
                own[key] = value
        return merged | own
