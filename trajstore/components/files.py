"""The files that an agent consists of. They are read and hashed here, and never imported."""

from __future__ import annotations

import ast
import hashlib
import importlib.util
import os
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from trajstore import identity
from trajstore.components.graph import Component, Graph, SourceFile
from trajstore.errors import InvalidValueError, reason


def file_hash(path: str | Path) -> str | None:
    """The SHA-256 of a regular file, or None if there is no such file. An unreadable file raises an error."""
    try:
        if not Path(path).is_file():
            return None
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InvalidValueError(f"cannot read {path}: {reason(error)}") from None


def changed(component: Component, source: SourceFile, now: str | None) -> InvalidValueError:
    what = "is gone" if now is None else "has changed" if source.hash else "has appeared"
    return InvalidValueError(
        f"{source.path} {what} since {component.name!r} was registered as {component.id[:12]}; "
        f"restore it, or register {component.manifest or 'the component'} again for a new version"
    )


def check_sources(graph: Graph) -> None:
    hashed = cache(file_hash)
    for component in graph.members.values():
        for source in component.sources:
            if (now := hashed(source.path)) != source.hash:
                raise changed(component, source, now)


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


def search_folders(graph: Graph) -> list[Path]:
    """The folders searched for local imports: each component's source folder and its `python_path`."""
    folders: dict[str, None] = {}
    for component in graph.members.values():
        for source in (source for source in component.sources[:1] if source.path):
            folders[os.path.dirname(source.path)] = None
            if isinstance(extra := component.spec.get("python_path"), str):
                folders[os.path.join(os.path.dirname(component.manifest or ""), extra)] = None
    return list(map(Path, folders))


def surrounding_code(graph: Graph) -> dict[str, str]:
    """Fingerprint the code that affects results but is not covered by component ids.

    That is the local modules that the sources import, and the packages that published references resolve to.
    """
    code = _imported_modules(graph)
    for component in graph.members.values():
        if component.package is not None:
            code[component.name] = f"release {component.resolved_id}, {_installed(component.package)}"
    return dict(sorted(code.items()))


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


def _imported_modules(graph: Graph) -> dict[str, str]:
    folders = search_folders(graph)
    seen = {Path(source.path) for member in graph.members.values() for source in member.sources if source.hash}
    pending = [path for path in seen if path.suffix == ".py"]
    hashes: dict[str, list[str]] = {}
    while pending:
        for path in _imports(pending.pop(), folders):
            if path not in seen:
                seen.add(path)
                if digest := file_hash(path):
                    pending.append(path)
                    name = next((path.relative_to(one) for one in folders if path.is_relative_to(one)), path.name)
                    hashes.setdefault(str(name), []).append(digest)
    return {name: " ".join(sorted(digests)) for name, digests in hashes.items()}


def _imports(source: Path, folders: list[Path]) -> Iterator[Path]:
    """Every local file that an import statement of the source could mean."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return  # A file that cannot be parsed cannot be run, so it imports nothing.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            for place in source.parents[level - 1 : level] if level else folders:
                for alias in node.names:
                    path = place
                    for part in filter(None, f"{module}.{alias.name}".split(".")):
                        path /= part
                        yield from (path.with_name(f"{part}.py"), path / "__init__.py")
