"""Typed components: the dataclasses and msgspec structs whose fields a trajectory's entries hold."""

from __future__ import annotations

import dataclasses
import time
import typing
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, ClassVar, TypeVar, cast

import msgspec

from trajstore import identity, values
from trajstore.errors import InvalidTypeError
from trajstore.events import ComponentRegistered

_T = TypeVar("_T")
_FLAG = "contributes_to_identity"
# Arguments of `append` and `find`, which a component's field would collide with.
_RESERVED = ("step", "status", "cached", "elapsed_s", "error", "min_samples", "max_age")


@dataclasses.dataclass(frozen=True)
class TrialResult:
    """The component that every entry has: its action, reward and observation."""

    action: Mapping[str, Any]
    reward: float | None
    observation: Any


@dataclasses.dataclass(frozen=True)
class EnvParamsSample:
    """The environment values sampled for a trial. Listing this component makes `env_params=` required."""

    contributes_to_identity: ClassVar[bool] = True

    env_params: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Kind:
    """The name, fields and identity flag of a component type."""

    cls: type
    name: str
    fields: dict[str, str]  # Maps each field's name to its annotation, as text.
    required: frozenset[str]
    is_identity: bool

    def build(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The plain value of each field, after the type's own defaults and checks have run."""
        instance = self.cls(**{name: given[name] for name in self.fields if name in given})
        return {name: values.plain(getattr(instance, name), name) for name in self.fields}

    def registration(self) -> ComponentRegistered:
        fields = [{"name": name, "type": kind, "required": name in self.required} for name, kind in self.fields.items()]
        spec = {"fields": fields, _FLAG: self.is_identity}
        return ComponentRegistered(
            time_ns=time.time_ns(),
            component_id=identity.digest([self.name, spec]).hex(),
            name=self.name,
            class_name=self.name,
            spec=values.to_json(spec),
        )


@cache
def inspect_type(cls: type) -> Kind:
    if dataclasses.is_dataclass(cls):
        frozen = cls.__dataclass_params__.frozen  # type: ignore[attr-defined]
        declared: list[Any] = [field for field in dataclasses.fields(cls) if field.init]
        defaults = {field.name: field.default for field in declared}
        required = {field.name for field in declared if field.default is field.default_factory is dataclasses.MISSING}
        fields = {field.name: _annotation(field.type) for field in declared}
    elif issubclass(cls, msgspec.Struct):
        frozen = cls.__struct_config__.frozen
        annotations = {
            name: hint for base in cls.__mro__[::-1] for name, hint in getattr(base, "__annotations__", {}).items()
        }
        fields = {name: _annotation(annotations.get(name, Any)) for name in cls.__struct_fields__}
        defaults = dict(zip(cls.__struct_fields__[::-1], cls.__struct_defaults__[::-1], strict=False))
        required = {name for name in fields if defaults.get(name, msgspec.NODEFAULT) is msgspec.NODEFAULT}
    else:
        raise InvalidTypeError(f"the component {cls.__name__} must be a dataclass or a msgspec.Struct")
    # If the flag is annotated without ClassVar it appears as a field. Treat it as the flag anyway.
    is_identity = bool(defaults.get(_FLAG) if fields.pop(_FLAG, None) else getattr(cls, _FLAG, False))
    if is_identity and not frozen:
        raise InvalidTypeError(f"the component {cls.__name__} contributes to identity, so it must be frozen")
    return Kind(cls, cls.__name__, fields, frozenset(required), is_identity)


def _annotation(hint: object) -> str:
    return hint if isinstance(hint, str) else hint.__name__ if type(hint) is type else repr(hint).replace("typing.", "")


class Components:
    """The component types of one trajectory. `TrialResult` is implied."""

    def __init__(self, types: Iterable[type]) -> None:
        self.kinds = [inspect_type(TrialResult)]
        owners = {**dict.fromkeys(_RESERVED, "an argument of append or find"), "env_params": "EnvParamsSample"}
        owners |= dict.fromkeys(self.kinds[0].fields, "TrialResult")
        for cls in types:
            if not isinstance(cls, type):
                raise InvalidTypeError(f"components must be types, not instances: got {cls!r}")
            kind = inspect_type(cls)
            if any(kind.name == other.name for other in self.kinds):
                always = "; it is always there" if cls is TrialResult else ""
                raise InvalidTypeError(f"duplicate component type {kind.name}{always}")
            for name in kind.fields if cls is not EnvParamsSample else ():
                if name in owners:
                    raise InvalidTypeError(
                        f"the field {name!r} of the component {kind.name} clashes with {owners[name]}"
                    )
                owners[name] = f"the same field of {kind.name}"
            self.kinds.append(kind)
        self.types = tuple(kind.cls for kind in self.kinds)
        self.requires_env = EnvParamsSample in self.types
        self.custom = [kind for kind in self.kinds if kind.cls not in (TrialResult, EnvParamsSample)]
        self.identifying = [kind for kind in self.custom if kind.is_identity]

    def check(self, given: Mapping[str, Any], kinds: list[Kind], *, complete: bool = True) -> list[Kind]:
        """Validate the given fields and return the kinds to build from them.

        Unless `complete` is set, components that are not part of the identity may be absent, as in a failed trial.
        """
        known = [name for kind in kinds for name in kind.fields]
        if unknown := [name for name in given if name not in known]:
            what = "field" if kinds is self.custom else "identity field"
            raise InvalidTypeError(f"unknown {what} {unknown[0]!r}; the components have {', '.join(known) or 'none'}")
        present = [kind for kind in kinds if complete or kind.is_identity or any(name in given for name in kind.fields)]
        for kind in present:
            if missing := sorted(kind.required - given.keys()):
                raise InvalidTypeError(f"missing field {missing[0]!r} of the component {kind.name}")
        return present


def identity_digest(built: Iterable[tuple[Kind, dict[str, Any]]]) -> bytes | None:
    parts = {kind.name: fields for kind, fields in built if kind.is_identity}
    return identity.digest(parts) if parts else None


def restore(value: Any, hint: Any) -> Any:
    """Convert a stored value back to its annotated type, such as a tuple, set, enum or nested class."""
    try:
        return msgspec.convert(_untagged(value), hint, builtin_types=(bytes,), dec_hook=_construct)
    except (msgspec.ValidationError, TypeError, NameError):
        return value


def _untagged(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_untagged, value))
    if not isinstance(value, dict):
        return value
    if value.get("__class__") == "set":
        return _untagged(value["items"])
    if value.keys() == {"__class__", "name", "value"}:
        return value["value"]
    return {key: _untagged(item) for key, item in value.items() if key != "__class__"}


def _construct(cls: type, value: Any) -> Any:
    return value if isinstance(value, cls) else cls(**value) if isinstance(value, dict) else cls(value)


def type_hints(annotated: object) -> dict[str, Any]:
    try:
        return typing.get_type_hints(annotated)
    except (NameError, TypeError):  # Postponed annotations that name local classes.
        return {}


def instantiate(cls: type[_T], stored: Mapping[str, Any]) -> _T:
    hints = type_hints(cls)
    fields = {
        name: restore(stored[name], hints[name])
        if name in hints and not _is_flat(stored[name], hints[name])
        else stored[name]
        for name in inspect_type(cast(type, cls)).fields
        if name in stored
    }
    if dataclasses.is_dataclass(cls) and len(fields) == len(dataclasses.fields(cls)):
        return with_fields(cls, fields)
    return cls(**fields)


def with_fields(cls: type[_T], fields: Mapping[str, Any]) -> _T:
    """Create a dataclass instance without calling `__post_init__`, whose effects are already in the stored fields."""
    instance = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _is_flat(value: Any, hint: Any) -> bool:
    """Whether to keep the value as stored, so that an integer in a float field stays an integer."""
    return hint in (Any, float, dict, list) or value is None or "Any" in repr(hint)
