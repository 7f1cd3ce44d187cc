"""The flat shape: a map of label to `file_path`, `class_name` and `dependencies`. An ini file holds the same."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trajstore.components.graph import Component
from trajstore.components.manifests import sections


def read(data: dict[str, Any], folder: Path) -> dict[str, Component]:
    local: dict[str, Component] = {}
    published: dict[str, Component] = {}
    for name, body in data.items():
        with sections.section(name):
            spec = dict(sections.mapping(body, "file_path and class_name"))
            edges = sections.dependencies(spec.pop("dependencies", None), data, published)
            class_name, path = spec.get("class_name"), spec.get("file_path")
            if class_name is None and "class" in spec:  # The oldest form: `class = package.module.Class`.
                module, _, class_name = sections.class_name(spec["class"], "class").rpartition(".")
                path = path or (f"{module.replace('.', '/')}.py" if module else None)
            local[name] = Component(
                name=name,
                kind="flat",
                class_name=sections.class_name(class_name),
                spec=spec,
                sources=(sections.source(folder, sections.text(path, "file_path")),),
                dependencies=edges,
            )
    return local | published
