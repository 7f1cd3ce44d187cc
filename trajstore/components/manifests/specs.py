"""The shape with `specs`. Each named spec is a component, and any text `spec:<name>` inside it is an edge."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trajstore.components.graph import Component, Dependency, SourceFile
from trajstore.components.manifests import sections
from trajstore.errors import InvalidValueError

_PREFIX = "spec:"
_PATH_KEYS = {"FileModule": "file_path", "RelativePath": "relative_path"}


def resembles(data: dict[str, Any]) -> bool:
    return sections.has_group(data, "specs")


def read(data: dict[str, Any], folder: Path) -> dict[str, Component]:
    bodies = sections.mapping(data["specs"], "specs")
    # Maps each key or alias to the component's name. A spec with aliases is named by the first in sorted order.
    names = {key: key for key in bodies}
    for alias, target in sorted(sections.mapping(data.get("aliases") or {}, "aliases").items(), key=str):
        with sections.section(alias):
            key = sections.text(target, "the alias's target").removeprefix(_PREFIX)
            if key not in bodies:
                raise sections.missing(key, bodies)
            if alias in bodies and alias != key:
                raise InvalidValueError("it is both a spec and an alias of another")
            names[alias] = names[key] = alias if names[key] == key else names[key]
    specs = {}
    for key, body in bodies.items():
        with sections.section(names[key]):
            specs[names[key]] = _renamed(sections.mapping(body, "a spec"), names)
            sections.text(body.get("type"), "type")
    components = {}
    for name in specs:
        with sections.section(name):
            components[name] = _component(name, specs, folder)
    return components


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    if (target := _target(value)) is None:
        return value
    if target not in names:
        raise sections.missing(target, names)
    return _PREFIX + names[target]


def _target(value: object) -> str | None:
    return value.removeprefix(_PREFIX) if isinstance(value, str) and value.startswith(_PREFIX) else None


def _parts(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The value and everything in it, with dotted paths, in an order that key order does not affect."""
    yield path, value
    if isinstance(value, dict | list):
        for key in sorted(value, key=str) if isinstance(value, dict) else range(len(value)):
            yield from _parts(value[key], f"{path}.{key}" if path else str(key))


def _component(name: str, specs: dict[str, Any], folder: Path) -> Component:
    def followed(value: object) -> dict[str, Any]:
        found = specs[target] if (target := _target(value)) else value
        return found if isinstance(found, dict) else {}

    def file_of(part: dict[str, Any]) -> SourceFile | None:
        key, repo = _PATH_KEYS.get(str(part.get("type"))), followed(part.get("repo"))
        if key is None or repo.get("type") != "LocalRepo":
            return None
        return sections.source(folder, sections.text(repo.get("path"), "path"), sections.text(part.get(key), key))

    spec = specs[name]
    cls = followed(spec.get("instance_of")) if spec["type"] == "Instance" else spec
    is_class = cls.get("type") == "Class"
    module = followed(cls.get("module")) if is_class else cls
    parts = list(_parts(spec))
    own = file_of(module)
    inline = [file_of(part) for _, part in parts if isinstance(part, dict)]
    if is_class and own is None and any(inline):
        # The first source must be the class's file. This class is not local, so use an empty placeholder.
        own = SourceFile("")
    version = followed(module.get("repo")).get("version", spec.get("version"))
    return Component(
        name=name,
        kind="specs",
        class_name=sections.class_name(cls.get("name"), "name") if is_class else None,
        version=None if version is None else str(version),
        spec=spec,
        sources=tuple(dict.fromkeys(filter(None, [own, *inline]))),
        dependencies=tuple(Dependency(path, target) for path, part in parts if (target := _target(part))),
    )
