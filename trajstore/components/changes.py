"""The lines of code that differ between two agents."""

from __future__ import annotations

import difflib
import importlib.util
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from trajstore.components import files, kept
from trajstore.components.graph import Graph
from trajstore.components.secrets import line_with_credential
from trajstore.errors import InvalidValueError
from trajstore.log.contents import ContentError, Contents

_HASHES = re.compile(r"[0-9a-f]{64}( [0-9a-f]{64})*")


class File(NamedTuple):
    name: str
    path: str
    hash: str
    listed: bool  # Whether its registration kept code at all.


class Change(NamedTuple):
    """The `part` and `name` of a row of `agent_diff`, with a unified diff, or else a `note` on why there is none."""

    part: str
    name: str
    first: str | None
    second: str | None
    lines: list[str]
    note: str | None


Files = dict[tuple[str, str, int], File]  # By part, name and position.


class Side(NamedTuple):
    """An agent. If it is a run's, `modules` has the hashes of the imported modules that it ran with."""

    graph: Graph
    modules: Mapping[str, str] | None = None


def _sources(graph: Graph) -> Files:
    found: Files = {}
    for one in graph.members.values():
        for position, source in enumerate(one.sources):
            if source.hash:
                name = os.path.basename(source.path)
                found["component", one.name, position] = File(name, source.path, source.hash, bool(source.code))
    return found


def _modules(contents: Contents, side: Side) -> Files:
    graph, modules, found = side.graph, side.modules, {}
    if modules is None and graph.code:
        modules = files.imported_modules(graph, kept.KeptCode(contents, graph.code))
    elif modules is None and _sources(graph):
        raise InvalidValueError(f"{graph.root.name!r} ({graph.root.id[:12]}): {kept.EARLIER}")
    folders = files.search_folders(graph.members.values())
    for name, hashes in (modules or {}).items():
        path = next((one / name for one in folders if os.path.exists(one / name)), Path(name))
        for position, digest in enumerate(hashes.split() if _HASHES.fullmatch(hashes) else ()):
            found["code", name, position] = File(name, str(path), digest, bool(graph.code))
    return found


def changes(contents: Contents, a: Side, b: Side, warn: Callable[[str], None]) -> Iterator[Change]:
    first, second = _sources(a.graph), _sources(b.graph)
    try:
        first, second = first | _modules(contents, a), second | _modules(contents, b)
    except (ContentError, InvalidValueError) as error:
        warn(f"imported modules are not compared: {error}")
    for key in sorted(first.keys() | second.keys(), key=lambda key: (key[0] != "component", key)):
        pair = first.get(key), second.get(key)
        old, new = (file and file.hash for file in pair)
        if old != new:
            try:
                before, after = (_lines(contents, file) if file else [] for file in pair)
                names = [f"{side}/{file.name}" if file else "/dev/null" for side, file in zip("ab", pair, strict=True)]
                lines = list(difflib.unified_diff(before, after, names[0], names[1], lineterm=""))
                note = None if lines else "only its line endings or encoding differ, or it is empty"
            except InvalidValueError as error:
                lines, note = [], str(error)
            yield Change(key[0], key[1], old or None, new or None, lines, note)


def _lines(contents: Contents, file: File) -> list[str]:
    version = f"{file.name} ({file.hash[:12]})"
    try:
        content = kept.content_of(contents, Path(file.path), file.hash)
    except ContentError as error:
        cause = f"{error}; only registered .py files without credentials are kept" if file.listed else kept.EARLIER
        raise InvalidValueError(f"the store does not have {version}: {cause}") from None
    if not file.name.endswith(".py") or line_with_credential(content) is not None:
        raise InvalidValueError(f"{version} is no .py file, or seems to hold a credential")
    try:
        text = importlib.util.decode_source(content)
    except (SyntaxError, ValueError, LookupError):
        text = content.decode(errors="backslashreplace")
    return text.removesuffix("\n").split("\n") if text else []
