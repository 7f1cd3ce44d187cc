"""Loads component classes, either from exactly the bytes that were registered or from installed packages."""

from __future__ import annotations

import hashlib
import importlib
import itertools
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from trajstore.components import files
from trajstore.components.graph import Component, Graph
from trajstore.errors import InvalidValueError, NotFoundError

_numbers = itertools.count()
_lock = threading.RLock()


class Modules:
    """The local modules of one build. Each build has its own, so two versions of an agent can be loaded at once.

    While `active`, this object is also the import hook for files next to the sources. It ignores the bytecode cache,
    which is validated by file size and whole-second timestamps and so could serve old code after a quick edit.
    """

    def __init__(self, graph: Graph, code: files.Code) -> None:
        self._code = code
        self._folders = files.search_folders(graph.members.values())
        self._expected = {Path(s.path): (one, s) for one in graph.members.values() for s in one.sources}
        self._modules: dict[Path, ModuleType] = {}
        self._started: set[str] = set()
        self._imported: set[str] = set()
        self._is_active = False
        # The top-level names for which this build does not share the modules that the process has imported.
        paths = self._unshared_files(graph)
        inside = (path.relative_to(one) for path in paths for one in self._folders if path.is_relative_to(one))
        self._unshared = {path.parts[0].removesuffix(".py") for path in inside} - sys.stdlib_module_names - {"__main__"}

    def _unshared_files(self, graph: Graph) -> Collection[Path]:
        """All the local files if one was edited, because the others may have imported it before that."""
        local = [path for path, (_, source) in self._expected.items() if source.hash]
        local += files.imported_files(graph.members.values(), self._code)
        return local if any(map(files.edited_since_start, local)) else ()

    @contextmanager
    def active(self) -> Iterator[None]:
        with _lock:
            if self._is_active:
                yield
                return
            local = {name for name in self._unshared if not _is_installed(sys.modules.get(name))}
            hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in local}
            sys.meta_path.insert(0, self)
            self._is_active = True
            try:
                yield
            finally:
                self._is_active = False
                sys.meta_path.remove(self)
                for name in self._imported:
                    sys.modules.pop(name, None)
                sys.modules.update(hidden)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        parent, _, stem = name.rpartition(".")
        if name in sys.stdlib_module_names or (parent and parent not in self._imported):
            return None
        return self._find(name, [folder / stem for folder in (map(Path, path) if parent else self._folders)])

    def _find(self, name: str, places: list[Path]) -> ModuleSpec | None:
        """`places` are the paths that the module could have, without a suffix."""
        return self._first(name, places, Path.is_file)

    def _first(self, name: str, places: list[Path], exists: Callable[[Path], bool]) -> ModuleSpec | None:
        for place in places:
            for file in filter(exists, (place / "__init__.py", place.with_name(f"{place.name}.py"))):
                self._imported.add(name)
                spec = ModuleSpec(name, self, origin=str(file))  # type: ignore[arg-type]
                spec.submodule_search_locations = [str(place)] if file.stem == "__init__" else None
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._module(Path(spec.origin or ""), spec.name if spec.parent else None)

    def _module(self, path: Path, name: str | None = None) -> ModuleType:
        if path not in self._modules:
            module = self._modules[path] = ModuleType(name or f"_trajstore_{next(_numbers)}_{path.stem}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = module  # Dataclasses and pickle look modules up in `sys.modules`.
        return self._modules[path]

    def exec_module(self, module: ModuleType) -> None:
        if (file := module.__file__ or "") not in self._started:
            self._started.add(file)
            content = self._code.read(Path(file))
            content = Path(file).read_bytes() if content is None else content
            if expected := self._expected.get(Path(file)):
                digest = hashlib.sha256(content).hexdigest()
                if digest != expected[1].hash:
                    raise files.Changed(*expected, digest).error()
            self._run(module, content, file)

    def _run(self, module: ModuleType, content: bytes, file: str) -> None:
        exec(compile(content, file, "exec", dont_inherit=True), vars(module))

    def load(self, path: str) -> ModuleType:
        module = self._module(Path(path))
        self.exec_module(module)
        return module


def _is_installed(module: ModuleType | None) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(getattr(module, "__file__", None) or "").parts)


def installed_module(component: Component) -> ModuleType:
    package = component.package or ""
    try:
        module = importlib.import_module(files.module_name(package))
    except ImportError as error:
        raise NotFoundError(
            f"{component.name} needs the package {package} ({error}); install it yourself, as nothing is downloaded"
        ) from error
    if component.version is not None:
        version = files.installed_version(package) or getattr(module, "__version__", None)
        if version != component.version:
            raise InvalidValueError(
                f"{component.name} needs {package} {component.version}, but {version or 'an unknown one'} is installed"
            )
    return module


def class_in(module: ModuleType, name: str) -> type:
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not isinstance(found, type):
        raise NotFoundError(f"{getattr(module, '__file__', None) or module.__name__} has no class {name}")
    return found
