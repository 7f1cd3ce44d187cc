"""Instantiating an agent. This is the only place where a component's code runs.

Every object exists and has its attributes before any constructor runs, which is what allows cycles. Constructors
run dependencies first; inside a cycle, a neighbour may not be initialised yet.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from trajstore.components import files
from trajstore.components.declaration import BUILT_FROM
from trajstore.components.graph import Component, Graph
from trajstore.components.loading import Modules, class_in, installed_module
from trajstore.errors import InvalidValueError, TrajstoreError

_KWARGS = "argument_set.kwargs."


def build(graph: Graph) -> Any:
    files.check_sources(graph)
    code = files.surrounding_code(graph)
    order = [graph.members[key] for group in graph.groups() for key in reversed(group)]
    for component in order:
        local = component.sources and component.sources[0].hash
        if not local and component.package is None and (component.class_name or component.kind != "specs"):
            path = component.sources and component.sources[0].path
            where = f"{path} does not exist" if path else "it has no local source"
            raise InvalidValueError(f"cannot build {component.name!r}: {where}, and nothing is downloaded")
    modules, objects = Modules(graph), dict[str, Any]()
    with modules.active():
        for component in order:
            with _blamed(component):
                objects[component.id] = _allocate(component, modules)
        for step in (_wire, _initialise, _wire):  # Again, for a constructor that begins with `self.policy = None`.
            for component in order:
                with _blamed(component):
                    step(component, objects)
    root = objects[graph.root.id]
    if _is_instance(graph.root):
        with contextlib.suppress(AttributeError):  # With slots, the agent can still be named.
            object.__setattr__(root, BUILT_FROM, graph)
            object.__setattr__(root, f"{BUILT_FROM}code", code)
    return root


@contextlib.contextmanager
def _blamed(component: Component) -> Iterator[None]:
    try:
        yield
    except TrajstoreError:
        raise
    except Exception as error:
        raise TrajstoreError(f"cannot build {component.name!r}: {type(error).__name__}: {error}") from error


def _is_instance(component: Component) -> bool:
    if component.kind == "specs":
        return component.spec.get("type") == "Instance"
    return str(component.spec.get("instantiate", True)).lower() not in ("false", "no", "off", "0")


def _allocate(component: Component, modules: Modules) -> Any:
    """A spec that is no code, such as a repo or a set of arguments, stands for itself."""
    if component.class_name is None:
        is_module = component.spec.get("type") == "FileModule" and component.sources
        return modules.load(component.sources[0].path) if is_module else component.spec
    module = installed_module(component) if component.package else modules.load(component.sources[0].path)
    cls: Any = class_in(module, component.class_name)
    return cls.__new__(cls) if _is_instance(component) else cls


def _wire(component: Component, objects: dict[str, Any]) -> None:
    target = objects[component.id]
    assign: Any = setattr if isinstance(target, type) else object.__setattr__  # Which a frozen dataclass allows too.
    for edge in component.dependencies:
        attribute = edge.attribute.removeprefix(_KWARGS)
        if component.kind != "specs":
            assign(target, attribute, objects[edge.id])
        elif _is_instance(component) and edge.attribute.startswith(_KWARGS) and not hasattr(target, attribute):
            assign(target, attribute, objects[edge.id])  # These are arguments, so the constructor has the last word.


def _initialise(component: Component, objects: dict[str, Any]) -> None:
    if _is_instance(component):
        target = objects[component.id]
        if component.kind == "specs":
            given = _arguments(component, objects)
            target.__init__(*given.get("args") or (), **given.get("kwargs") or {})
        else:
            wanted = inspect.signature(target.__init__).parameters if component.dependencies else {}
            target.__init__(**{e.attribute: objects[e.id] for e in component.dependencies if e.attribute in wanted})


def _arguments(component: Component, objects: dict[str, Any]) -> dict[str, Any]:
    named = {f"spec:{edge.name}": objects[edge.id] for edge in component.dependencies}

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            if value.get("type") in ("Instance", "Class", "FileModule"):
                raise ValueError(f"an argument is an inline {value['type']}; give that spec a name")
            return {key: filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return named.get(value, value) if isinstance(value, str) else value

    given = component.spec.get("argument_set") or {}
    if not isinstance(given, dict) or given.get("parent"):
        raise ValueError("its argument_set must be written inline, without a parent")
    return {part: filled(given.get(part)) for part in ("args", "kwargs")}
