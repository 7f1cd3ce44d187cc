"""Reads component manifests, with one module for each layout (shape).

Any error rejects the whole manifest, and the message names the section and the cause.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from trajstore import values
from trajstore.components.graph import Component
from trajstore.components.manifests import flat, ini, packages, specs, versioned
from trajstore.errors import InvalidValueError
from trajstore.text.lines import read_document


def read(path: Path, warn: Callable[[str], None]) -> dict[str, Component]:
    """The components of a file, without hashes or ids.

    Relative paths start from the file's folder, after symbolic links are resolved.
    """
    text, path = read_document(path), Path(os.path.realpath(path))
    if ini.resembles(text):
        data: Any = ini.load(text)
    else:
        from trajstore.components.manifests import safe_yaml

        data = safe_yaml.load(text, warn)
    manifest = os.fsencode(path).decode(errors="backslashreplace")
    return {key: msgspec.structs.replace(one, manifest=manifest) for key, one in of(data, path.parent, warn).items()}


def of(data: object, folder: Path, warn: Callable[[str], None]) -> dict[str, Component]:
    """The components of a manifest's content, whatever its shape."""
    if not isinstance(data, Mapping):
        found = "nothing" if data is None else repr(data)[:60]
        raise InvalidValueError(f"expected ini sections or a YAML map of components, found {found}")
    content = values.plain(data, "manifest")
    shape = next((shape for shape in (specs, versioned, packages) if shape.resembles(content)), flat)
    components: dict[str, Component] = shape.read(content, folder)
    if not components:
        raise InvalidValueError("it has no components")
    why = "a package's releases have none" if shape is packages else "only 'dependencies' does"
    for component in components.values():
        for key in component.spec:
            if str(key).lower().startswith("depend") and component.kind != "specs":
                warn(f"[{component.name}]: {key!r} makes no edges; {why}")
    return components
