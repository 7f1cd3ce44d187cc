"""Recording one episode, step by step."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Mapping
from typing import Any, NoReturn, Self, cast

from msgspec import Raw

from trajstore import identity, values
from trajstore.engine import Engine
from trajstore.errors import InvalidTypeError, InvalidValueError, TrajstoreError
from trajstore.events import EpisodeStarted, Event, RolesDeclared, RunOpened
from trajstore.log.step_buffer import Counter
from trajstore.record import trial_values
from trajstore.record.roles import Roles
from trajstore.record.step_values import one_reward, snapshot

AFTER_THE_END = "the episode is over"
_announced: weakref.WeakKeyDictionary[Engine, set[tuple[object, ...]]] = weakref.WeakKeyDictionary()


class Episode:
    """Get one from `Store.episode`. It belongs to one thread of one process; many may be open at once.

    An episode is finished by a step that ends it, not by leaving the `with` block, so one that is abandoned or
    whose process dies stays unfinished.
    """

    def __init__(
        self,
        engine: Engine,
        run: str,
        observation: Any,
        *,
        roles: Roles | None,
        seed: int | None,
        info: Any,
        metadata: Mapping[str, Any] | None,
    ) -> None:
        self._engine = engine
        self._buffer = engine.steps
        self._pid = self._buffer.pid
        self._roles = roles
        self._key = int.from_bytes(os.urandom(8), signed=True)
        self._progress = Counter(None)  # The next position, the last step number, and whether the episode has ended.
        first = snapshot(observation, "observation"), snapshot(info, "info")
        seed = None if seed is None else values.plain(seed, "seed")
        if seed is not None and (type(seed) is not int or not -(2**127) < seed < 2**127):
            raise InvalidTypeError(f"seed must be a whole number of at most 127 bits, got {seed!r}")
        if metadata is not None and not isinstance(metadata, Mapping):
            raise InvalidTypeError(f"metadata must be a mapping, got {type(metadata).__name__}")
        started = EpisodeStarted(
            time_ns=time.time_ns(),
            episode=self._key,
            run_id=identity.named_run_id(run),
            roles_id=roles.id if roles else None,
            seed=None if seed is None else str(seed),
            metadata=values.to_json(values.plain(metadata, "metadata", tags=False)) if metadata else None,
        )
        size = len(first[0]) + len(first[1]) + len(started.metadata or "")
        if size > values.MAX_RECORD_BYTES:
            raise InvalidValueError(f"the first observation with its info and metadata is {values.TOO_LARGE}")
        new_events = self._announcements(run, started.run_id)
        start = (self._key, -1, 0, None, None, Raw(first[0]), None, False, False, False, None, Raw(first[1]))
        announcing = [event for events in new_events.values() for event in events]
        self._buffer.add([*announcing, started, start], size, self._progress, None, (0, 0, False))
        # Mark these as announced only after buffering them, so that no thread's episode reaches the log before its run.
        _announced[engine].update(new_events)

    def _announcements(self, run: str, run_id: str) -> dict[tuple[object, ...], list[Event]]:
        """The events that declare the run and the roles, if this writer has not written them yet."""
        presence, announced = self._engine.presence, _announced.setdefault(self._engine, set())
        new_events: dict[tuple[object, ...], list[Event]] = {}
        if (presence.id, run_id) not in announced:
            heartbeat = presence.begin()
            scope = f"run:{run_id}"
            new_events[heartbeat.writer, run_id] = [
                heartbeat,
                RunOpened(
                    time_ns=heartbeat.time_ns,
                    run_id=run_id,
                    run=run,
                    scope=scope,
                    kind="episodes",
                    writer=heartbeat.writer,
                ),
            ]
        if self._roles is not None and (presence.id, "roles", self._roles.id) not in announced:
            declared = RolesDeclared(time_ns=time.time_ns(), roles_id=self._roles.id, spec=self._roles.spec)
            new_events[presence.id, "roles", self._roles.id] = [declared]
        return new_events

    @property
    def episode_id(self) -> str:
        return f"{self._key % 2**64:016x}"

    @property
    def steps(self) -> int:
        """The shared step counter. Rejected calls do not advance it."""
        return cast(int, self._progress.value[1])

    @property
    def finished(self) -> bool:
        return cast(bool, self._progress.value[2])

    def refusal(self, agent: str | None, action: Any) -> str | None:
        """Why `step` would record this call as rejected, or None if it would accept it."""
        if self.finished:
            return AFTER_THE_END
        return self._roles.refusal(agent, values.plain(action, "action", tags=False)) if self._roles else None

    def step(
        self,
        *,
        action: Any,
        reward: float | None = None,
        observation: Any = None,
        terminated: bool = False,
        truncated: bool = False,
        info: Any = None,
        agent: str | None = None,
        simultaneous: bool = False,
        last: bool | None = None,
    ) -> bool:
        """Record an action with the raw reward and the observation that followed it. False if it was rejected.

        A call that the agent's role may not make, or one after the end, is recorded as rejected. A `simultaneous`
        call shares the step number of the one before, as agents that move together do. `last` says whether the
        episode ends here; by default it does if `terminated` or `truncated`. The reward may be an array or tensor of
        shape `(1,)`.
        """
        if self._pid != self._buffer.pid:  # Two processes would give different steps the same position.
            raise TrajstoreError("this episode was started before a fork; start another one in this process")
        action_data, observation_data = snapshot(action, "action"), snapshot(observation, "observation")
        info_data = snapshot(info, "info")
        size = len(action_data) + len(observation_data) + len(info_data)
        if size > values.MAX_RECORD_BYTES:
            raise InvalidValueError(f"the step is {values.TOO_LARGE}")
        if type(reward) is not float:
            reward = values.number(one_reward(reward), "reward")
        if agent is not None:
            agent = trial_values.label(agent, "agent")
        while True:  # It repeats only if a signal handler has added a step meanwhile.
            before = position, number, finished = self._progress.value
            rejected = self.refusal(agent, action) if finished or self._roles else None
            if rejected is None:
                terminated, truncated = bool(terminated), bool(truncated)
                ends = terminated or truncated if last is None else bool(last)
                number = number if simultaneous and number else number + 1
            else:
                terminated = truncated = ends = False
            step = (
                self._key, position, number, agent, Raw(action_data), Raw(observation_data), reward,
                terminated, truncated, ends, rejected, Raw(info_data),
            )  # fmt: skip
            if self._buffer.add((step,), size, self._progress, before, (position + 1, number, finished or ends)):
                return rejected is None

    def flush(self) -> None:
        """Put this store's buffered steps on disk now."""
        self._buffer.flush()

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError(
            "an episode cannot be pickled or copied, because two copies would give their steps the same numbers; "
            "pass the store, and start an episode where it is needed"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Nothing to do: steps reach the disk within a second, and a sync per episode would slow short ones."""
