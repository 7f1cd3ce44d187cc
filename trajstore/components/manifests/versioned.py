"""The shape with `repos` and `components`.

A key may be `name==version`. A repo's definition is copied into the spec of each component that uses it.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trajstore.components.graph import Component
from trajstore.components.manifests import sections
from trajstore.errors import InvalidValueError


def resembles(data: dict[str, Any]) -> bool:
    return sections.has_group(data, "components")


def read(data: dict[str, Any], folder: Path) -> dict[str, Component]:
    repos = sections.mapping(data.get("repos") or {}, "repos")
    bodies = sections.mapping(data["components"], "components")
    local: dict[str, Component] = {}
    published: dict[str, Component] = {}
    for name, body in bodies.items():
        with sections.section(name):
            spec = dict(sections.mapping(body, "repo, file_path and class_name"))
            edges = sections.dependencies(spec.pop("dependencies", None), bodies, published)
            root: str | None = "."
            if spec.get("repo") is not None:
                label = sections.text(spec["repo"], "repo")
                if label not in repos:
                    raise InvalidValueError(f"the repo {label!r} is not among the manifest's repos")
                repo = sections.mapping(repos[label], f"the repo {label!r}")
                spec["repo"] = {"name": label, **repo}
                is_local = sections.text(repo.get("type"), f"the type of {label!r}").lower() == "local"
                # If this repo were treated as remote, its code would be left out of the id.
                if not is_local and "url" not in repo:
                    raise InvalidValueError(f"the repo {label!r} has the type {repo['type']!r}, not local, and no url")
                root = sections.text(repo.get("path"), f"the path of {label!r}") if is_local else None
            paths = [sections.text(spec.get("file_path"), "file_path")]
            if spec.get("requirements_path"):
                paths.append(sections.text(spec["requirements_path"], "requirements_path"))
            local[name] = Component(
                name=name,
                kind="versioned",
                class_name=sections.class_name(spec.get("class_name")),
                version=name.partition("==")[2] or None,
                spec=spec,
                sources=() if root is None else tuple(sections.source(folder, root, path) for path in paths),
                dependencies=edges,
            )
    return local | published
