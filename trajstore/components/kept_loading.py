"""Loads a version from its kept code, in a process that may have imported today's modules of the same names."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import linecache
import warnings
from collections.abc import Collection
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from trajstore.components.graph import Graph
from trajstore.components.kept import KeptCode
from trajstore.components.loading import Modules


class KeptModules(Modules):
    """Each module gets an `__import__` of its own, so an import inside a method also finds the kept file."""

    def __init__(self, graph: Graph, code: KeptCode) -> None:
        self._version = graph.root.id[:12]
        self._files = set(code.entries)
        self._packages = {folder for path in self._files for folder in path.parents}
        super().__init__(graph, code)

    def _unshared_files(self, graph: Graph) -> Collection[Path]:
        return self._files

    def _find(self, name: str, places: list[Path]) -> ModuleSpec | None:
        if spec := self._first(name, places, self._files.__contains__):
            return spec
        if (folders := [str(place) for place in places if place in self._packages]) and _may_be_namespace(name):
            self._imported.add(name)
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = folders
        elif spec := super()._find(name, places):
            message = f"{spec.origin} was not kept with the version {self._version}, so today's file is imported"
            warnings.warn(message, stacklevel=2)
        return spec

    def _run(self, module: ModuleType, content: bytes, file: str) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        shown = f"{file} (kept with {self._version})"  # A traceback would otherwise quote today's lines.
        with contextlib.suppress(SyntaxError, ValueError):
            lines = [f"{line}\n" for line in importlib.util.decode_source(content).split("\n")]
            linecache.cache[shown] = (len(content), None, lines, shown)
        super()._run(module, content, shown)

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        is_local = level or name.partition(".")[0] in self._unshared
        with self.active() if is_local else contextlib.nullcontext():
            return builtins.__import__(name, globals, locals, fromlist, level)


def _may_be_namespace(name: str) -> bool:
    """As in Python, a folder without `__init__.py` gives way to a module of its name anywhere on the path."""
    return "." in name or getattr(PathFinder.find_spec(name), "origin", None) is None
