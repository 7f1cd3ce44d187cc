"""`registry.yaml`: published packages. Each release is one version of the component that has the package's name."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trajstore.components.graph import Component
from trajstore.components.manifests import sections
from trajstore.errors import InvalidValueError


def resembles(data: dict[str, Any]) -> bool:
    return any(isinstance(body, dict) and "releases" in body and "class_name" not in body for body in data.values())


def read(data: dict[str, Any], folder: Path) -> dict[str, Component]:
    components = {}
    for package, body in data.items():
        with sections.section(package):
            about = dict(sections.mapping(body, "a package with releases"))
            releases = about.pop("releases", None)
            if not isinstance(releases, list):
                raise InvalidValueError(f"expected releases as a list, found {repr(releases)[:60]}")
            if not releases:
                components[package] = Component(name=package, kind="release", package=package, spec=about)
            for release in releases:
                version = sections.text(sections.mapping(release, "a release").get("name"), "a release's name")
                if (key := f"{package}=={version}") in components:
                    raise InvalidValueError(f"the release {version} is listed twice")
                components[key] = Component(
                    name=package,
                    kind="release",
                    class_name=sections.class_name(release.get("class_name")),
                    version=version,
                    package=package,
                    spec=about | release,
                )
    return components
