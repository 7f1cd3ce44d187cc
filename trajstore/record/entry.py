"""One immutable trial, as trajectories and lookups return it."""

from __future__ import annotations

from typing import Any, TypeVar, cast

from trajstore import identity, values
from trajstore.query.cache.stored_trials import Trial, detached
from trajstore.record.components import EnvParamsSample, TrialResult, inspect_type, instantiate

_T = TypeVar("_T")
_SHOWN = ("run", "step", "status", "reward", "action")


class Entry:
    """One stored trial. Every dict or list that it returns is a new copy, so changing that affects nothing stored."""

    __slots__ = ("_trial", "_types")

    def __init__(self, trial: Trial, types: tuple[type, ...]) -> None:
        self._trial = trial
        self._types = types

    @property
    def step(self) -> int:
        return cast(int, self._trial.step)

    @property
    def action(self) -> dict[str, Any]:
        return cast("dict[str, Any]", self._part("action"))

    @property
    def reward(self) -> float | None:
        return cast("float | None", self._trial.reward)

    @property
    def observation(self) -> Any:
        return self._part("observation")

    @property
    def env_params(self) -> dict[str, Any]:
        return self._part("env_params") or {}

    @property
    def extra(self) -> dict[str, Any]:
        """The fields of the entry's components as plain values, or the additional columns of an ingested row."""
        return self._part("extra") or {}

    @property
    def status(self) -> str:
        return cast(str, self._trial.status)

    @property
    def cached(self) -> bool:
        """Whether this entry repeats another trial's result instead of being a new measurement."""
        return cast(bool, self._trial.cached)

    @property
    def elapsed_s(self) -> float | None:
        return cast("float | None", self._trial.elapsed_s)

    @property
    def error(self) -> str | None:
        return cast("str | None", self._trial.error)

    @property
    def run(self) -> str:
        """The name of the entry's run. For a cache hit, this may be any run in the scope."""
        return cast(str, self._trial.run)

    @property
    def identity(self) -> str:
        return identity.combine(self._trial.action_digest, self._trial.env_digest, self._trial.components_digest)

    @property
    def trial_id(self) -> str:
        return f"{self._trial.trial % 2**64:016x}"

    @property
    def components(self) -> tuple[object, ...]:
        """Those of the trajectory's component types that this entry has, `TrialResult` first."""
        found: list[object] = [self.get(cls) for cls in self._types]
        return tuple(component for component in found if component is not None)

    def get(self, component: type[_T]) -> _T | None:
        """The entry's component of that type, or None if it has none."""
        if component is TrialResult:
            return cast(_T, TrialResult(self.action, self.reward, self.observation))
        if component is EnvParamsSample:
            env_params = self.env_params
            return cast(_T, EnvParamsSample(env_params)) if env_params or component in self._types else None
        kind, stored, names = inspect_type(cast(type, component)), self.extra, self._trial.components
        # An ingested row has columns but no component names.
        has_it = kind.name in names.split(",") if names is not None else any(name in stored for name in kind.fields)
        return instantiate(component, stored) if has_it and kind.required <= stored.keys() else None

    def _part(self, name: str) -> Any:
        exact, text = self._trial.exact, getattr(self._trial, name)
        value = None if exact is None else values.unpack(exact).get(name)
        return values.from_json(text) if value is None and text is not None else value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and self._trial.trial == other._trial.trial

    def __hash__(self) -> int:
        return hash(self._trial.trial)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only this entry's fields, not the shared buffers that hold them, so a worker process can return it."""
        return Entry, (detached(self._trial), self._types)

    def __repr__(self) -> str:
        return f"Entry({', '.join(f'{name}={getattr(self, name)!r}' for name in _SHOWN)})"
