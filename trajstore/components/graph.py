"""Components and their content-based ids. The algorithms are iterative, so a deep graph cannot overflow the stack.

A cycle has no first member, so each strongly connected group is hashed as a whole: its members in order of name, with
edges inside the group given by name and edges out of it by id. A member's id is the hash of that digest and its name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from trajstore import identity


class Dependency(msgspec.Struct, frozen=True):
    """An edge. `name` is the target's name in the manifest, and `id` is empty until ids are assigned."""

    attribute: str
    name: str
    id: str = ""


class SourceFile(msgspec.Struct, frozen=True):
    """`hash` is the SHA-256 of the content, or None if there is no such file. Only it affects an id.

    `code` is the hash of the listing of the code that was kept when the component was registered.
    """

    path: str
    hash: str | None = None
    code: str | None = None


class Component(msgspec.Struct, frozen=True, kw_only=True):
    """One version of a component. `kind` is the shape of its manifest, "reference", "release" or "typed".

    Each of the `sources` has a `path` and a `hash`, and the first defines the class. Each of the `dependencies` has
    an `attribute`, a `name` and an `id`. `resolved_id` is the registry's release that a reference means.
    """

    id: str = ""
    name: str
    kind: str
    class_name: str | None = None
    version: str | None = None
    package: str | None = None
    spec: dict[str, Any] = {}
    sources: tuple[SourceFile, ...] = ()
    dependencies: tuple[Dependency, ...] = ()
    manifest: str | None = None
    resolved_id: str | None = None


class Graph(NamedTuple):
    """A component and all that it depends on, by id."""

    root: Component
    members: dict[str, Component]

    @property
    def code(self) -> str | None:
        """The listing of the kept code: the root's, or that of its nearest dependency if it has no source."""
        return next((source.code for one in self.members.values() for source in one.sources), None)

    def groups(self) -> Iterator[list[str]]:
        return groups([self.root.id], lambda key: [edge.id for edge in self.members[key].dependencies])


def groups(starts: Iterable[str], targets: Callable[[str], Iterable[str]]) -> Iterator[list[str]]:
    """The strongly connected groups, each after those that it depends on (Tarjan's algorithm)."""
    lowest: dict[str, int] = {}
    done: set[str] = set()
    waiting: list[str] = []
    path: list[tuple[str, int, Iterator[str]]] = []

    def enter(key: str) -> None:
        lowest[key] = len(waiting)
        path.append((key, len(waiting), iter(targets(key))))
        waiting.append(key)

    for start in starts:
        if start not in lowest:
            enter(start)
        while path:
            key, place, edges = path[-1]
            for target in edges:
                if target not in lowest:
                    enter(target)
                    break
                if target not in done:
                    lowest[key] = min(lowest[key], lowest[target])
            else:
                path.pop()
                if lowest[key] == place:
                    group = waiting[place:]
                    del waiting[place:]
                    done.update(group)
                    yield group
                else:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[key])


def identified(components: Mapping[str, Component]) -> dict[str, Component]:
    """The components with their ids. Every dependency's name must be a key."""
    ids: dict[str, str] = {}
    for group in groups(components, lambda name: [edge.name for edge in components[name].dependencies]):
        digest = identity.digest([_content(components[name], ids) for name in sorted(group)])
        ids.update({name: identity.digest([digest, name]).hex() for name in group})
    return {
        name: msgspec.structs.replace(
            component,
            id=ids[name],
            dependencies=tuple(
                Dependency(edge.attribute, edge.name, ids[edge.name]) for edge in component.dependencies
            ),
        )
        for name, component in components.items()
    }


def _content(component: Component, ids: Mapping[str, str]) -> list[Any]:
    return [
        *(component.name, component.kind, component.class_name, component.version, component.spec),
        [source.hash for source in component.sources],
        [[edge.attribute, edge.name, ids.get(edge.name)] for edge in component.dependencies],
    ]
