"""`Store.cached`: an objective function whose results outlive the process."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import time
import warnings
from collections.abc import Callable, Collection
from typing import Any, ClassVar, ParamSpec, TypeVar, cast

from trajstore import identity, values
from trajstore.errors import InvalidTypeError, InvalidValueError, TrajstoreError
from trajstore.record.components import restore, type_hints
from trajstore.record.entry import Entry
from trajstore.record.trajectory import Trajectory

_P = ParamSpec("_P")
_R = TypeVar("_R")


@dataclasses.dataclass(frozen=True)
class CachedFunction:
    """Keeps two functions in one scope from answering for each other."""

    contributes_to_identity: ClassVar[bool] = True

    function: str


@dataclasses.dataclass(frozen=True)
class CachedReturn:
    """Stored values do not tell a tuple from a list, and a multi-objective function returns one."""

    returns_tuple: bool = False


def function_name(function: Callable[..., object]) -> str:
    if not (inspect.isfunction(inspect.unwrap(function)) or inspect.isbuiltin(function)):
        raise InvalidTypeError(f"only plain functions can be cached, as the state of {function!r} is no argument")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise InvalidTypeError(f"{function.__qualname__} is a coroutine or generator function; it cannot be cached")
    name = function.__qualname__
    if function.__name__ == "<lambda>":  # They all have this name, so the code must tell them apart.
        code = inspect.unwrap(function).__code__
        constants = [repr(item) for item in code.co_consts]
        name += identity.digest([code.co_code, constants, list(code.co_names)]).hex()[:12]
    return name


def memoize(
    function: Callable[_P, _R], open_run: Callable[[], Trajectory], ignore: Collection[str]
) -> Callable[_P, _R]:
    """`open_run` is called at the first call, so that importing a decorated function writes nothing."""
    name, signature = function_name(function), inspect.signature(function)
    if unknown := set(ignore) - signature.parameters.keys():
        raise InvalidValueError(f"ignore: {name} has no parameter {unknown.pop()!r}")
    trajectory = functools.cache(open_run)

    @functools.wraps(function)
    def cached(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        # A snapshot, in case the function changes its arguments.
        action = values.plain(_arguments(signature, args, kwargs, ignore), f"the arguments of {name}")
        run = trajectory()
        hit = run.find(action, function=name)
        if hit is not None:
            run.append(action=action, reward=hit.reward, observation=hit.observation, function=name, cached=True)
            return cast(_R, _returned(hit, function))
        started = time.perf_counter()
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            status = "pruned" if any(cls.__name__ == "TrialPruned" for cls in type(error).__mro__) else "failed"
            _record(
                run,
                action=action,
                function=name,
                started=started,
                status=status,
                error=f"{type(error).__name__}: {error}",
            )
            raise
        _record(
            run,
            action=action,
            function=name,
            started=started,
            reward=_reward(result),
            observation=result,
            returns_tuple=isinstance(result, tuple),
            cached=False,
        )
        return result

    return cached


def _arguments(signature: inspect.Signature, args: Any, kwargs: Any, ignore: Collection[str]) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named = {name: value for name, value in bound.arguments.items() if name not in ignore}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD and name in named and not named[name].keys() & named.keys():
            named |= named.pop(name)
    return named


def _reward(result: object) -> float | None:
    try:
        value = values.plain(result)
        return float(value) if type(value) in (int, float) else None
    except (TrajstoreError, OverflowError):
        return None


def _record(run: Trajectory, *, started: float, **trial: Any) -> None:
    """The caller gets the function's own result or exception, which may have cost hours, whatever the store says."""
    try:
        run.append(elapsed_s=time.perf_counter() - started, **trial)
    except TrajstoreError as error:
        warnings.warn(f"the result of {trial['function']} was not stored: {error}", stacklevel=3)


def _returned(hit: Entry, function: Callable[..., object]) -> Any:
    value, hint = hit.observation, type_hints(function).get("return")
    if isinstance(value, dict | list) and hint is not None:
        value = restore(value, hint)
    shape = hit.get(CachedReturn)
    return tuple(value) if shape and shape.returns_tuple and isinstance(value, list) else value
