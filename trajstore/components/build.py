"""Instantiates an agent. This is the only place where a component's code runs.

To allow cycles, every object is allocated and given its dependency attributes before any constructor runs. Constructors
then run in dependency order. Inside a cycle, a dependency may not be initialised yet.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from trajstore.components import files
from trajstore.components.declaration import BUILT_FROM
from trajstore.components.graph import Component, Graph
from trajstore.components.kept import KeptCode
from trajstore.components.kept_loading import KeptModules
from trajstore.components.loading import Modules, class_in, installed_module
from trajstore.errors import InvalidValueError, TrajstoreError

_KWARGS = "argument_set.kwargs."


def build(graph: Graph, code: files.Code) -> Any:
    fingerprint = files.surrounding_code(graph, code)
    order = [graph.members[key] for group in graph.groups() for key in reversed(group)]
    for component in order:
        local = component.sources and component.sources[0].hash
        if not local and component.package is None and (component.class_name or component.kind != "specs"):
            path = component.sources and component.sources[0].path
            where = f"{path} does not exist" if path else "it has no local source"
            raise InvalidValueError(f"cannot build {component.name!r}: {where}, and nothing is downloaded")
    modules, objects = (
        (KeptModules(graph, code) if isinstance(code, KeptCode) else Modules(graph, code)),
        dict[str, Any](),
    )
    with modules.active():
        for component in order:
            with _naming_errors(component):
                objects[component.id] = _allocate(component, modules)
        # Wire twice, because a constructor may overwrite an attribute, as in `self.policy = None`.
        for step in (_wire, _initialise, _wire):
            for component in order:
                with _naming_errors(component):
                    step(component, objects)
    root = objects[graph.root.id]
    if _is_instance(graph.root):
        # An object with `__slots__` cannot take these attributes. A run can still refer to that agent by name.
        with contextlib.suppress(AttributeError):
            object.__setattr__(root, BUILT_FROM, graph)
            object.__setattr__(root, f"{BUILT_FROM}code", fingerprint)
    return root


@contextlib.contextmanager
def _naming_errors(component: Component) -> Iterator[None]:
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
    """The component's uninitialised instance, class or module.

    For a spec without code, such as a repo or a set of arguments, this is the spec itself.
    """
    if component.class_name is None:
        is_module = component.spec.get("type") == "FileModule" and component.sources
        return modules.load(component.sources[0].path) if is_module else component.spec
    module = installed_module(component) if component.package else modules.load(component.sources[0].path)
    cls: Any = class_in(module, component.class_name)
    return cls.__new__(cls) if _is_instance(component) else cls


def _wire(component: Component, objects: dict[str, Any]) -> None:
    target = objects[component.id]
    # `object.__setattr__` also works on a frozen dataclass.
    assign: Any = setattr if isinstance(target, type) else object.__setattr__
    for edge in component.dependencies:
        attribute = edge.attribute.removeprefix(_KWARGS)
        if component.kind != "specs":
            assign(target, attribute, objects[edge.id])
        elif _is_instance(component) and edge.attribute.startswith(_KWARGS) and not hasattr(target, attribute):
            # These are constructor arguments, so a value that the constructor has set is not overwritten.
            assign(target, attribute, objects[edge.id])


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
