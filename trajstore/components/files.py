"""The files that an agent consists of. They are read and hashed here, and never imported."""

from __future__ import annotations

import ast
import hashlib
import importlib.util
import os
import time
import warnings
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trajstore import identity
from trajstore.components.graph import Component, Graph, SourceFile
from trajstore.errors import InvalidValueError, reason

_STARTED_NS = time.time_ns()


def file_hash(path: str | Path) -> str | None:
    """The SHA-256 of a regular file, or None if there is no such file. An unreadable file raises an error."""
    try:
        if not Path(path).is_file():
            return None
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InvalidValueError(f"cannot read {path}: {reason(error)}") from None


def edited_since_start(path: Path) -> bool:
    """Whether the file was written after this process imported trajstore, so that a loaded module may be stale."""
    try:
        return path.stat().st_ctime_ns > _STARTED_NS
    except OSError:
        return False


class Code:
    """The files on disk. Each is read once, so that the same bytes are hashed, searched for imports, kept and run."""

    def __init__(self) -> None:
        self._read: dict[Path, bytes | None] = {}
        self._hashes: dict[Path, str | None] = {}

    def read(self, path: Path) -> bytes | None:
        """None if there is no such file."""
        if path not in self._read:
            try:
                self._read[path] = path.read_bytes() if path.is_file() else None
            except OSError as error:
                raise InvalidValueError(f"cannot read {path}: {reason(error)}") from None
        return self._read[path]

    def hash(self, path: Path) -> str | None:
        if path not in self._hashes:
            content = self.read(path) if path.suffix == ".py" else None  # Any other file may be huge.
            self._hashes[path] = file_hash(path) if content is None else hashlib.sha256(content).hexdigest()
        return self._hashes[path]


class Changed(NamedTuple):
    """A source that has the hash `now`, and not the one that was registered."""

    component: Component
    source: SourceFile
    now: str | None

    def __str__(self) -> str:
        what = "is gone" if self.now is None else "has changed" if self.source.hash else "has appeared"
        return f"{self.source.path} {what} since {self.component.name!r} was registered as {self.component.id[:12]}"

    def error(self, ending: str | None = None) -> InvalidValueError:
        advice = f"; restore it, or register {self.component.manifest or 'the component'} again for a new version"
        if self.source.code and self.source.hash:
            advice += ", or build the kept version and use that"
        return InvalidValueError(f"{self}{ending or advice}")


def first_change(graph: Graph, code: Code) -> Changed | None:
    for component in graph.members.values():
        for source in component.sources:
            if (now := code.hash(Path(source.path))) != source.hash:
                return Changed(component, source, now)
    return None


def backing_files(paths: Iterable[str]) -> list[dict[str, Any]]:
    """Describe each given file, and every file under each given folder.

    `name` is relative to the parent of the given path, so it stays the same when the files are moved.
    """
    found = []
    for given in paths:
        inside = sorted(_files_under(given)) if os.path.isdir(given) else [given]
        for path in inside or [given]:
            if (digest := file_hash(path)) is None:
                raise InvalidValueError(f"the backing file {path} is neither a file nor a folder with files")
            name = os.path.relpath(path, os.path.dirname(given))
            found.append({"name": name, "path": path, "size": os.path.getsize(path), "hash": digest, "given": given})
    return found


def _files_under(root: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise InvalidValueError(f"cannot read {error.filename}: {reason(error)}")

    seen = set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(folder))
        folders[:] = sorted(name for name in folders if os.path.realpath(os.path.join(folder, name)) not in seen)
        yield from (os.path.join(folder, name) for name in names)


def search_folders(components: Iterable[Component]) -> list[Path]:
    """The folders searched for local imports: each component's source folder and its `python_path`."""
    folders: dict[str, None] = {}
    for component in components:
        for source in (source for source in component.sources[:1] if source.path):
            folders[os.path.dirname(source.path)] = None
            if isinstance(extra := component.spec.get("python_path"), str):
                folders[os.path.join(os.path.dirname(component.manifest or ""), extra)] = None
    return list(map(Path, folders))


def surrounding_code(graph: Graph, code: Code) -> dict[str, str]:
    """Fingerprint the code that affects results but is not covered by component ids.

    That is the local modules that the sources import, and the packages that published references resolve to.
    """
    found = imported_modules(graph, code)
    for component in graph.members.values():
        if component.package is not None:
            found[component.name] = f"release {component.resolved_id}, {_installed(component.package)}"
    return dict(sorted(found.items()))


def installed_version(package: str) -> str | None:
    from importlib import metadata

    def names() -> Iterator[str]:
        yield package
        yield from metadata.packages_distributions().get(module_name(package).partition(".")[0], ())

    for name in names():
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def module_name(package: str) -> str:
    return package.replace("-", "_")


def _installed(package: str) -> str:
    """Fingerprint an installed package.

    Outside site-packages it may be edited without a version change, so there all its modules are hashed.
    """
    try:
        spec = importlib.util.find_spec(module_name(package).partition(".")[0])
    except ValueError:
        spec = None
    paths = [spec.origin] if spec and spec.origin else []
    for folder in (spec and spec.submodule_search_locations) or ():
        if {"site-packages", "dist-packages"}.isdisjoint(Path(folder).parts):
            paths += sorted(path for path in _files_under(folder) if path.endswith(".py"))
    return f"installed {installed_version(package)}, modules {identity.digest(list(map(file_hash, paths))).hex()}"


def imported_modules(graph: Graph, code: Code) -> dict[str, str]:
    """The hashes of the imported files, by names that stay the same when the files are moved."""
    folders = search_folders(graph.members.values())
    hashes: dict[str, list[str]] = {}
    for path, digest in imported_files(graph.members.values(), code).items():
        name = next((path.relative_to(one) for one in folders if path.is_relative_to(one)), path.name)
        hashes.setdefault(str(name), []).append(digest)
    return {name: " ".join(sorted(digests)) for name, digests in hashes.items()}


def imported_files(components: Collection[Component], code: Code) -> dict[Path, str]:
    """The hash of each local file that the sources import, directly or not, and that is not a source itself."""
    folders = search_folders(components)
    seen = {Path(source.path) for component in components for source in component.sources if source.hash}
    pending = [path for path in seen if path.suffix == ".py"]
    found = {}
    while pending:
        source = pending.pop()
        for path in _imports(source, code.read(source) or b"", folders):
            if path not in seen:
                seen.add(path)
                if digest := code.hash(path):
                    pending.append(path)
                    found[path] = digest
    return found


def parsed(content: bytes) -> ast.Module:
    """A file that cannot be parsed cannot be run, so it counts as empty."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(content)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _imports(source: Path, content: bytes, folders: list[Path]) -> Iterator[Path]:
    """Every local file that an import statement of the source could mean."""
    for node in ast.walk(parsed(content)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            for place in source.parents[level - 1 : level] if level else folders:
                for alias in node.names:
                    path = place
                    for part in filter(None, f"{module}.{alias.name}".split(".")):
                        path /= part
                        yield from (path.with_name(f"{part}.py"), path / "__init__.py")
