"""A run that is recorded from Python, and the cache of its scope."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, overload

from trajstore import credentials, identity, values
from trajstore.errors import InvalidTypeError, InvalidValueError
from trajstore.query.cache.policy import CachePolicy
from trajstore.query.cache.stored_trials import Key, Trial
from trajstore.record import trial_values
from trajstore.record.claims import claimed
from trajstore.record.components import Components, identity_digest
from trajstore.record.entry import Entry
from trajstore.record.run import Run

_ABSENT: Any = object()


class Trajectory(Sequence[Entry]):
    """The entries that the run had when it was opened, and those appended through this store since.

    Get one from `Store.trajectory`. It may be used from many threads. Once it has been pickled, it and its copies share
    their entries and their step count.
    """

    def __init__(self, run: Run, components: Components, policy: CachePolicy) -> None:
        self._run = run
        self._components = components
        self._policy = policy

    @property
    def name(self) -> str:
        return self._run.name

    @property
    def scope(self) -> str:
        return self._run.scope

    @property
    def next_step(self) -> int:
        return self._run.last_step + 1

    @property
    def output_path(self) -> Path | None:
        """The mirror file, if there is one."""
        return self._run.mirror.path if self._run.mirror else None

    def __len__(self) -> int:
        return len(self._run.trials)

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> list[Entry]: ...
    def __getitem__(self, index: int | slice) -> Entry | list[Entry]:
        if isinstance(index, slice):
            return self._entries(self._run.trials[index])
        return Entry(self._run.trials[index], self._components.types)

    def __repr__(self) -> str:
        return f"<Trajectory {self.name!r} in scope {self.scope!r}, {len(self)} entries>"

    def append(
        self,
        *,
        step: int | None = None,
        action: Mapping[str, Any],
        reward: float | None = _ABSENT,
        observation: Any = _ABSENT,
        env_params: Mapping[str, Any] | None = None,
        status: str = "ok",
        cached: bool | None = None,
        elapsed_s: float | None = None,
        error: str | None = None,
        _event: Mapping[str, Any] | None = None,  # For integrations: further fields of `TrialRecorded`.
        **fields: Any,
    ) -> Entry:
        """Record a trial. It is on disk when this returns. `fields` are the fields of the trajectory's components.

        `step` defaults to the next step number. A trial that is not `ok` needs no reward or observation. By default,
        `cached` is true if the result equals the one that `find` last returned for the same trial.
        """
        if status not in trial_values.STATUSES:
            raise InvalidValueError(f"status must be one of {', '.join(trial_values.STATUSES)}; got {status!r}")
        if status == "ok" and (reward is _ABSENT or observation is _ABSENT):
            raise InvalidTypeError(f"missing field {'reward' if reward is _ABSENT else 'observation'!r} of TrialResult")
        self._check_env(env_params)
        trial = {
            **self._encoded(action, None if observation is _ABSENT else observation, env_params, fields, status),
            "status": status,
            "reward": None if reward is _ABSENT else values.number(reward, "reward"),
            "elapsed_s": None if elapsed_s is None else values.seconds(elapsed_s, "elapsed_s"),
            "error": None if error is None else values.storable(credentials.mask_text(str(error))),
            **(_event or {}),
        }
        key = identity.key(trial["action_digest"], trial["env_digest"], trial.get("components_digest"))
        hit = self._run.hits.get(key)
        if cached is None and hit is not None and status == hit.status:
            result = [trial["reward"], None if observation is _ABSENT else values.plain(observation)]
            cached = values.canonical(result) == values.canonical([hit.reward, Entry(hit, ()).observation])
            cached = cached and (status == "ok" or trial["error"] == hit.error)
        if cached:
            trial |= {"cached": True, "copy_of": hit and hit.trial, "copy_of_run": hit and hit.run_id}
        return Entry(self._run.append(step, trial), self._components.types)

    def _encoded(
        self, action: object, observation: object, env_params: object, fields: dict[str, Any], status: str
    ) -> dict[str, Any]:
        if not fields and not self._components.custom:
            return trial_values.encode_parts(action, observation, env_params, {})
        kinds = self._components.check(fields, self._components.custom, complete=status == "ok")
        built = [(kind, kind.build(fields)) for kind in kinds]
        extra = {name: value for _, part in built for name, value in part.items()}
        return {
            **trial_values.encode_parts(action, observation, env_params, extra),
            "components": ",".join(kind.name for kind in kinds),
            "components_digest": identity_digest(built),
        }

    def find(
        self,
        action: Mapping[str, Any],
        *,
        env_params: Mapping[str, Any] | None = None,
        min_samples: int | None = None,
        max_age: object = None,
        **identity_fields: Any,
    ) -> Entry | None:
        """The earliest good trial with this identity in the scope, from any run and any process, or None.

        It is a miss until there are `min_samples` measurements no older than `max_age` (seconds or a timedelta).
        Both default to what the trajectory was opened with. With `reuse_failures`, check the entry's `status`.
        """
        run, key = self._run, self._key(action, env_params, identity_fields)
        return self._found(key, self._policy.overridden(min_samples, max_age).find(run.engine.follower, run.scope, key))

    def claim(
        self,
        action: Mapping[str, Any],
        *,
        env_params: Mapping[str, Any] | None = None,
        min_samples: int | None = None,
        max_age: object = None,
        _on_wait: Callable[[str], None] | None = None,
        **identity_fields: Any,
    ) -> AbstractContextManager[Entry | None]:
        """Like `find`, but a context manager that first waits while another worker runs the same job.

        It gives an entry, or None if this worker should run the job. Append the result inside the block, because other
        workers that claim the job wait until the block ends.
        """
        run, key = self._run, self._key(action, env_params, identity_fields)
        policy = self._policy.overridden(min_samples, max_age)

        def find() -> Entry | None:
            return self._found(key, policy.find(run.engine.follower, run.scope, key))

        if not policy.enabled:
            return nullcontext(find())
        return claimed(run.engine, f"{key.hex()} in {run.scope}", find, _on_wait)

    def find_many(
        self,
        actions: Iterable[Mapping[str, Any]],
        *,
        env_params: Mapping[str, Any] | Iterable[Mapping[str, Any] | None] | None = None,
        min_samples: int | None = None,
        max_age: object = None,
        **identity_fields: Any,
    ) -> list[Entry | None]:
        """`find` for each action, in one read of the store. `env_params` is one mapping for all, or one per action."""
        actions = list(actions)
        is_one = env_params is None or isinstance(env_params, Mapping) or values.fields_of(env_params) is not None
        envs = [env_params] * len(actions) if is_one else list(env_params or ())
        if len(envs) != len(actions):
            raise InvalidValueError(f"got {len(actions)} actions but {len(envs)} env_params")
        keys = [self._key(action, env, identity_fields) for action, env in zip(actions, envs, strict=True)]
        policy = self._policy.overridden(min_samples, max_age)
        if not policy.enabled:
            return [None] * len(keys)
        if policy.reuse_failures:
            return [self._found(key, policy.find(self._run.engine.follower, self.scope, key)) for key in keys]
        found = self._run.engine.follower.samples_of_many(self._run.scope, keys)
        return [self._found(key, policy.hit(samples)) for key, samples in zip(keys, found, strict=True)]

    def samples(
        self,
        action: Mapping[str, Any],
        *,
        env_params: Mapping[str, Any] | None = None,
        max_age: object = None,
        **identity_fields: Any,
    ) -> list[Entry]:
        """Every good measurement of this identity in the scope, earliest first. Cached repeats are left out."""
        (found,) = self._run.engine.follower.samples_of_many(
            self.scope, [self._key(action, env_params, identity_fields)]
        )
        return self._entries(self._policy.overridden(None, max_age).fresh(found))

    def _key(self, action: object, env_params: object, fields: dict[str, Any]) -> Key:
        self._check_env(env_params)
        components = self._components
        others = None
        if fields or components.identifying:
            others = identity_digest(
                (kind, kind.build(fields)) for kind in components.check(fields, components.identifying)
            )
        env = None if env_params is None else trial_values.mapping_digest(env_params, "env_params")
        return identity.key(trial_values.mapping_digest(action, "action"), env, others)

    def _check_env(self, env_params: object) -> None:
        if env_params is None and self._components.requires_env:
            raise InvalidTypeError("missing field 'env_params' of the component EnvParamsSample")

    def _found(self, key: Key, hit: Trial | None) -> Entry | None:
        self._run.note_lookup(key, hit)
        return None if hit is None else Entry(hit, self._components.types)

    def _entries(self, trials: list[Trial]) -> list[Entry]:
        return [Entry(trial, self._components.types) for trial in trials]
