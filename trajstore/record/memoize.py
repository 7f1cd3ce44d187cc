"""`Store.cached`: an objective function whose results outlive the process."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import time
import warnings
from collections.abc import Callable, Collection
from types import FunctionType
from typing import Any, ClassVar, ParamSpec, TypeVar, cast

from trajstore import values
from trajstore.errors import InvalidTypeError, InvalidValueError, TrajstoreError
from trajstore.record import captures, shapes
from trajstore.record.components import type_hints
from trajstore.record.entry import Entry
from trajstore.record.trajectory import Trajectory

_P = ParamSpec("_P")
_R = TypeVar("_R")


@dataclasses.dataclass(frozen=True)
class CachedFunction:
    """Adds a function's name and captured values to the cache key.

    This keeps two functions in one scope, or two closures of one function, from sharing results.
    """

    contributes_to_identity: ClassVar[bool] = True

    function: str
    captured: str = ""


@dataclasses.dataclass(frozen=True)
class CachedReturn:
    """The result's original types, from `shapes.describe`, so that a cache hit can restore them."""

    shape: Any = None


class _LazyRun:
    """Opens the run when it is first needed. cloudpickle sends this along with the function to joblib and Ray."""

    def __init__(self, open_run: Callable[[], Trajectory]) -> None:
        self._open_run = open_run
        self._run: Trajectory | None = None

    def __call__(self) -> Trajectory:
        if self._run is None:
            self._run = self._open_run()
        return self._run

    def __getstate__(self) -> dict[str, Any]:
        return {"_run": self()}


def memoize(
    function: Callable[_P, _R], open_run: Callable[[], Trajectory], ignore: Collection[str], *, claim: bool = False
) -> Callable[_P, _R]:
    """Wrap `function` in a cache.

    `open_run` is deferred to the first call, so importing the function writes nothing.
    """
    plain_function = _checked(function)
    ignore = {ignore} if isinstance(ignore, str) else set(ignore)
    name, signature = captures.function_name(plain_function), inspect.signature(function)
    if unknown := ignore - {*signature.parameters, *inspect.unwrap(function).__code__.co_freevars}:
        raise InvalidValueError(f"ignore: {function.__qualname__} has no parameter or captured name {unknown.pop()!r}")
    trajectory, captured = _LazyRun(open_run), captures.Captures(plain_function, ignore)
    classes = _local_classes(plain_function)

    @functools.wraps(function)
    def cached(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        # A snapshot, in case the function changes its arguments.
        action = values.plain(_arguments(signature, args, kwargs, ignore), f"the arguments of {function.__qualname__}")
        key: dict[str, Any] = {"action": action, "function": name, "captured": captured.before_call()}
        run = trajectory()
        with run.claim(**key) if claim else contextlib.nullcontext(run.find(**key)) as hit:
            if hit is not None:
                shape = (hit.get(CachedReturn) or CachedReturn()).shape
                try:
                    result = shapes.rebuild(hit.observation, shape, shape and _script_classes(function) | classes)
                except (LookupError, TypeError, ValueError) as error:
                    warnings.warn(
                        f"the stored result of {name} cannot be rebuilt, so it runs again: {error}", stacklevel=2
                    )
                else:
                    _record(run, key, lambda: _repeat(hit, shape))
                    return cast(_R, result)
            started = time.perf_counter()
            try:
                result = function(*args, **kwargs)
            except Exception as error:
                _record(run, key, functools.partial(_failure, error, started))
                raise
            else:
                _record(run, key, lambda: _measurement(result, started, classes))
            finally:
                captured.after_call()
            return result

    setattr(cached, captures.ORIGINAL, function)
    return cached


def _checked(function: Callable[..., object]) -> FunctionType:
    if not isinstance(function, FunctionType) or not inspect.isfunction(inspect.unwrap(function)):
        raise InvalidTypeError(f"only plain functions can be cached, as the key would omit the state of {function!r}")
    tests = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in tests):
        raise InvalidTypeError(f"{function.__qualname__} is a coroutine or generator function; it cannot be cached")
    return function


def _local_classes(function: FunctionType) -> shapes.Classes:
    """The classes in the function's closure and type hints.

    A class that is defined inside a function cannot be looked up by name, so these are needed to rebuild a result.
    """
    return _classes_among([*captures.cells(inspect.unwrap(function)).values(), *type_hints(function).values()])


def _script_classes(function: Callable[..., object]) -> shapes.Classes:
    """The classes among the function's globals. A script's cannot be looked up by name in a joblib or Ray worker."""
    return _classes_among(list(inspect.unwrap(function).__globals__.values()))


def _classes_among(items: list[object]) -> shapes.Classes:
    return {captures.qualified_name(item): item for item in items if isinstance(item, type)}


def _arguments(signature: inspect.Signature, args: Any, kwargs: Any, ignore: Collection[str]) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named = {name: value for name, value in bound.arguments.items() if name not in ignore}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD and name in named and not named[name].keys() & named.keys():
            named |= named.pop(name)
    return named


def _repeat(hit: Entry, shape: Any) -> dict[str, Any]:
    return {"reward": hit.reward, "observation": hit.observation, "shape": shape, "cached": True}


def _failure(error: Exception, started: float) -> dict[str, Any]:
    status = "pruned" if any(cls.__name__ == "TrialPruned" for cls in type(error).__mro__) else "failed"
    return {"status": status, "error": f"{type(error).__name__}: {error}", "elapsed_s": time.perf_counter() - started}


def _measurement(result: object, started: float, classes: shapes.Classes) -> dict[str, Any]:
    elapsed_s, value = time.perf_counter() - started, values.plain(result, "the result")
    is_number = type(value) is float or (type(value) is int and value.bit_length() < 1024)
    return {
        "reward": value if is_number else None,
        "observation": value,
        "shape": shapes.describe(result, classes),
        "cached": False,
        "elapsed_s": elapsed_s,
    }


def _record(run: Trajectory, key: dict[str, Any], outcome: Callable[[], dict[str, Any]]) -> None:
    """Store the outcome, and only warn if that fails.

    The call may have taken hours, so the caller must still get its result or exception.
    """
    try:
        run.append(**key, **outcome())
    except TrajstoreError as error:
        warnings.warn(f"the result of {key['function']} was not stored: {error}", stacklevel=3)
