"""Adds a closure's captured values to its cache key, so that `make(2)` and `make(3)` do not share results."""

from __future__ import annotations

import contextlib
import dis
import inspect
import itertools
import uuid
import warnings
from collections.abc import Collection
from types import CodeType, FunctionType, ModuleType
from typing import Any

from trajstore import identity, values
from trajstore.errors import TrajstoreError

ORIGINAL = "_trajstore_memoises"  # The attribute in which a memoised wrapper keeps the original function.


class Captures:
    """Tracks a function's captured values between calls.

    A change that the call itself makes, such as incrementing a counter, does not change the cache key.
    """

    def __init__(self, function: FunctionType, ignore: Collection[str]) -> None:
        self._function = function
        self._ignore = ignore
        self._tokens: dict[int, tuple[object, str]] = {}  # Holding the object keeps its id from being reused.
        self._inputs: dict[str, bytes] = {}
        self._after_last_call: dict[str, bytes] = {}
        self._append_only: dict[CodeType, set[str]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy's captured objects may get the ids of the present ones, and must not get their results too."""
        return vars(self) | {"_tokens": {}, "_append_only": {}}

    def before_call(self) -> str:
        """The digest of the captured values; empty if there are none."""
        now, after_last_call, earlier = self._digests(), self._after_last_call, self._inputs
        inputs = {
            name: earlier.get(name, new) if after_last_call.get(name) == new else new for name, new in now.items()
        }
        self._inputs, self._after_last_call = inputs, now
        return identity.digest(inputs).hex() if inputs else ""

    def after_call(self) -> None:
        self._after_last_call = self._digests()

    def _digests(self) -> dict[str, bytes]:
        return {name: identity.digest(value) for name, value in self._captured(self._function, ()).items()}

    def _captured(self, function: FunctionType, callers: tuple[object, ...]) -> dict[str, Any]:
        code = function.__code__
        if code not in self._append_only:
            self._append_only[code] = set(code.co_freevars) - _names_read(code)
        return {
            name: self._plain(name, value, (*callers, function))
            for name, value in cells(function).items()
            if name not in self._ignore and name not in self._append_only[code]
        }

    def _plain(self, name: str, value: Any, callers: tuple[object, ...]) -> Any:
        if isinstance(value, FunctionType):
            value = getattr(value, ORIGINAL, value)
            if value in callers:
                return ["function", function_name(value)]
            defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            plain_defaults = [self._plain(name, default, (*callers, value)) for default in defaults]
            return ["function", function_name(value), plain_defaults, self._captured(value, callers)]
        if isinstance(value, ModuleType):
            return ["module", value.__name__]
        if isinstance(value, type):
            return ["class", qualified_name(value)]
        with contextlib.suppress(TrajstoreError):
            return ["value", values.plain(value)]
        if id(value) not in self._tokens:
            self._tokens[id(value)] = (value, uuid.uuid4().hex)
            warnings.warn(
                f"{self._function.__qualname__} captures {name!r}, a {type(value).__name__}, which cannot be in a key, "
                f"so no other process reuses its results. If the scope covers it, give ignore=[{name!r}]",
                stacklevel=2,
            )
        return ["object", self._tokens[id(value)][1]]


def cells(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Not assigned yet.
            found[name] = cell.cell_contents
    return found


def _names_read(code: CodeType) -> set[str]:
    """The captured names that the code uses other than as `name.append(...)`, which cannot affect its result."""
    instructions = (item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG")
    read = {
        first.argval
        for first, second in itertools.pairwise(instructions)
        if first.opname.endswith("DEREF") and not (second.opname.startswith("LOAD_") and second.argval == "append")
    }
    return read.union(*(inner.co_freevars for inner in code.co_consts if inspect.iscode(inner)))


def qualified_name(item: Any) -> str:
    """Return `module:qualname`. In spawned workers a script is `__mp_main__`, which is mapped back to `__main__`."""
    return f"{'__main__' if item.__module__ == '__mp_main__' else item.__module__}:{item.__qualname__}"


def function_name(function: FunctionType) -> str:
    if function.__name__ != "<lambda>":
        return qualified_name(function)
    return qualified_name(function) + identity.digest(_text(inspect.unwrap(function).__code__)).hex()[:12]


def _text(code: CodeType) -> list[Any]:
    """The parts of a code object that identify a lambda, since all lambdas have the same name."""
    constants = [_text(item) if inspect.iscode(item) else repr(item) for item in code.co_consts]
    return [code.co_code, constants, list(code.co_names), list(code.co_varnames), list(code.co_freevars)]
