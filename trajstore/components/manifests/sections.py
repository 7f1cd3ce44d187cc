"""What the shapes of manifest have in common: named sections, their fields and their dependencies."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trajstore.components.graph import Component, Dependency, SourceFile
from trajstore.components.references import parse_reference
from trajstore.errors import InvalidValueError
from trajstore.query.runs import suggestion


@contextmanager
def section(name: object) -> Iterator[None]:
    """Validate a section's name, and prefix it to any `InvalidValueError` raised in the block."""
    try:
        text(name, "a name")
        yield
    except InvalidValueError as error:
        raise InvalidValueError(f"[{str(name)[:200]}]: {error}") from None


def has_group(data: dict[str, Any], key: str) -> bool:
    """Whether the manifest has this key, other than as the name of a flat component."""
    body = data.get(key)
    return key in data and not (isinstance(body, dict) and isinstance(body.get("class_name"), str))


def mapping(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidValueError(f"expected {what} as a map, found {'nothing' if value is None else repr(value)[:60]}")
    return value


def text(value: object, what: str) -> str:
    if value is None:
        raise InvalidValueError(f"{what} is missing")
    if not isinstance(value, str) or not value.strip() or any(c < " " or "\ud800" <= c <= "\udfff" for c in value):
        raise InvalidValueError(f"expected {what} as one line of text, found {repr(value)[:60]}")
    return value


def class_name(value: object, what: str = "class_name") -> str:
    name = text(value, what)
    if not all(part.isidentifier() for part in name.split(".")):
        raise InvalidValueError(f"{what} {name[:80]!r} is not the name of a Python class")
    return name


def source(folder: Path, *parts: str) -> SourceFile:
    path = os.path.join(folder, *(os.path.expanduser(part.replace("\\", "/")) for part in parts))
    # Symbolic links are not resolved, so that pointing one at other content is detected as a change.
    return SourceFile(os.path.normpath(path))


def missing(name: str, known: Collection[str]) -> InvalidValueError:
    hint = suggestion(name[:200], map(str, known))
    return InvalidValueError(f"missing dependency {name[:200]!r}: the manifest does not define it{hint}")


def dependencies(listed: object, local: Collection[str], published: dict[str, Component]) -> tuple[Dependency, ...]:
    """The edges of a list of targets, or of a map of attribute to target. References are added to `published`."""
    if not isinstance(listed, list | dict | None):
        raise InvalidValueError(f"expected dependencies as a list or a map, found {repr(listed)[:60]}")
    pairs = listed.items() if isinstance(listed, dict) else [(None, target) for target in listed or ()]
    edges: dict[str, Dependency] = {}
    for attribute, target in pairs:
        name = default = text(target, "a dependency")
        if name in local:
            default = name.partition("==")[0]
        elif "#" in name or (isinstance(listed, list) and ("~" in name or "==" in name)):
            reference = parse_reference(name)
            name, default = reference.name, reference.alias or reference.class_name
            if name in local:
                raise InvalidValueError(f"{name!r} is both a section and a published reference")
            fields: dict[str, Any] = reference._asdict()
            del fields["alias"]
            published[name] = Component(name=name, kind="reference", spec=fields, **fields)
        else:
            raise missing(name, local)
        attribute = default if attribute is None else text(attribute, "an attribute")
        if attribute in edges:
            raise InvalidValueError(f"two dependencies would be the attribute {attribute!r}; drop one or use ~alias")
        edges[attribute] = Dependency(attribute, name)
    # Sort the edges of a map, because key order never affects an id. The order of a list is kept.
    return tuple(edges[attribute] for attribute in (sorted(edges) if isinstance(listed, dict) else edges))
