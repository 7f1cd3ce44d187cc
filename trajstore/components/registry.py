"""`store.components`: registering manifests, and building the agents in them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trajstore.components import build, kept, manifests, registration
from trajstore.components.declaration import Declarations
from trajstore.components.graph import Component
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, reason
from trajstore.log.contents import Contents
from trajstore.text.lines import printable


def register_file(engine: Engine, path: Path, warn: Callable[[str], None]) -> tuple[dict[str, Component], int]:
    """The manifest's components, and how many were new. Errors and warnings name the file."""
    try:
        return registration.register(
            engine, manifests.read(path, lambda text: warn(f"{printable(path)}: {text}")), warn
        )
    except (OSError, InvalidValueError) as error:
        raise InvalidValueError(f"{printable(path)}: {reason(error)}") from None


class Registry:
    """The components of a store. Get it from `Store.components`; the view `components` lists them."""

    def __init__(self, engine: Engine, declarations: Declarations) -> None:
        self._engine = engine
        self._declarations = declarations

    def register(self, manifest: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, Component]:
        """Register a manifest, given as a file or as a mapping, and keep its source. No code is run.

        Paths in a mapping are relative to the working directory. Returns the components by name. From then on, this
        store object resolves those names to this manifest's components.
        """
        notes: list[str] = []
        if isinstance(manifest, Mapping):
            found, _ = registration.register(
                self._engine, manifests.of(manifest, Path.cwd(), notes.append), notes.append
            )
        else:
            found, _ = register_file(self._engine, Path(manifest).expanduser(), notes.append)
        self._declarations.own |= {key: one.manifest for one in found.values() for key in (one.name, one.id)}
        self._declarations.forget()
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return found

    def build(self, name: str | Component) -> Any:
        """Instantiate the component with this name or id, with an attribute for each dependency. This runs its code.

        A version whose files have changed or are gone is built from its kept source. Published components come from
        installed packages.
        """
        self._declarations.forget()
        graph = self._declarations.graph(name)
        notes: list[str] = []
        by_name = isinstance(name, str) and not graph.root.id.startswith(name)
        contents = Contents(self._engine.layout, self._engine.disk)
        code = kept.code_to_build(contents, graph, notes.append, by_name=by_name)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return build.build(graph, code)
