"""Lets several roles share a `reset`/`step` environment.

Every call is recorded, and a rejected call never reaches the environment.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from trajstore import values
from trajstore.errors import InvalidValueError, TrajstoreError
from trajstore.record import outcome, trial_values
from trajstore.record.episode import Episode
from trajstore.record.roles import Roles
from trajstore.record.step_values import one_reward

_ENTRY_KEYS = {"step", "reward", "raw_reward", "action"}


class Reply(NamedTuple):
    """`reward` is the acting role's credit. A rejected call has a `rejection`, and the observation is unchanged."""

    observation: Any
    reward: float
    done: bool
    info: Any
    rejection: str | None = None


class Team:
    """Get one from `Store.team`. Nothing enforces turns: any role may act at any time."""

    def __init__(self, env: Any, roles: Roles, run: str, start: Callable[..., Episode]) -> None:
        if "joint" in roles.names:
            raise InvalidValueError("no role may be named 'joint': the state has the joint reward under that name")
        self._env = env
        self._roles = roles
        self._run = run
        self._start = start
        self._episode: Episode | None = None
        self._forget(None, None)

    def __getstate__(self) -> dict[str, Any]:
        """The episode that is under way stays with the original, so a copy has to be reset first."""
        return vars(self) | {"_episode": None}

    def _forget(self, observation: Any, seed: int | None) -> None:
        self._observation, self._seed = observation, seed
        self._terminated = self._truncated = False
        self._returns = dict.fromkeys(self._roles.names, 0.0)
        self._history: dict[str, list[tuple[int, Any, float | None, float | None]]] = {
            role: [] for role in self._returns
        }

    def reset(self, *, seed: int | None = None, **options: Any) -> dict[str, Any]:
        """Reset the environment with whichever arguments are given, start an episode, and return `observations`."""
        self._episode = None  # If anything below fails, the previous episode must not continue on a reset environment.
        observation, info = outcome.of_reset(self._env.reset(**options, **({} if seed is None else {"seed": seed})))
        self._episode = self._start(observation, seed=seed, info=info)
        self._forget(observation, values.plain(seed))
        return self.observations

    def step(self, role: str, action: Any) -> Reply:
        """Let the role act, if it may, and give a `Reply`."""
        episode, role = self.episode, trial_values.label(role, "role")
        taken = values.plain(action, "action", tags=False)  # The environment may change the object.
        rejection = episode.refusal(role, taken)
        if rejection is not None:
            episode.step(agent=role, action=taken)
            return Reply(self._observation, 0.0, episode.finished, {}, rejection)
        answer = self._env.step(action)
        try:
            result = outcome.of_step(answer)
            raw = values.number(one_reward(result.reward), "reward")
            episode.step(agent=role, action=taken, **result._replace(reward=raw)._asdict())
        except TrajstoreError:
            # The environment took a step that was not recorded, so continuing the episode would hide a gap.
            self._episode = None
            raise
        credit = None if raw is None else self._roles.credit(role, taken, raw)
        self._observation, self._terminated, self._truncated = result.observation, result.terminated, result.truncated
        self._returns[role] += credit or 0.0
        self._history[role].append((episode.steps, taken, raw, credit))
        return Reply(result.observation, credit or 0.0, episode.finished, {} if result.info is None else result.info)

    @property
    def env(self) -> Any:
        return self._env

    @property
    def episode(self) -> Episode:
        """The current episode, with its `episode_id`, `steps` and `finished`."""
        if self._episode is None:
            raise TrajstoreError("no episode is under way; call reset() first")
        return self._episode

    @property
    def observations(self) -> dict[str, Any]:
        """The joint observation: every role sees the environment's latest."""
        return dict.fromkeys(self._roles.names, self._observation)

    @property
    def returns(self) -> dict[str, float]:
        """Each role's credit so far."""
        return dict(self._returns)

    @property
    def joint_reward(self) -> float:
        """The mean of `returns`, in which a role that never acted counts too."""
        return sum(self._returns.values()) / len(self._returns)

    def get_state(self) -> dict[str, Any]:
        """The episode so far, as a copy that `json.dump` can write.

        Ingesting that file recognises it as the episode that is already recorded.
        """
        episode = self.episode
        state = {
            "episode_id": episode.episode_id,
            "run": self._run,
            "seed": self._seed,
            "step": episode.steps,
            "done": episode.finished,
            "terminated": self._terminated,
            "truncated": self._truncated,
            "joint_reward": self.joint_reward,
            **{f"{role}_reward": total for role, total in self._returns.items()},
            **{f"{role}_actions": [_entry(*call) for call in calls] for role, calls in self._history.items()},
        }
        return dict(values.from_json(values.to_json(state)))


def _entry(step: int, action: Any, raw: float | None, credit: float | None) -> dict[str, Any]:
    flat = isinstance(action, dict) and _ENTRY_KEYS.isdisjoint(action)
    return {"step": step, **(action if flat else {"action": action}), "reward": credit, "raw_reward": raw}
