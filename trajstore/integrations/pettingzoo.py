"""Wrappers that record PettingZoo environments and change nothing that passes through them.

One move of the environment is one step number, with a row for each agent that it concerns. A row without an action
holds what an agent got without acting. If a move cannot be recorded, the episode stays unfinished.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pettingzoo.utils.env import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from trajstore.components.declaration import BackingFiles, Declaration
from trajstore.errors import InvalidTypeError
from trajstore.integrations.env_recorder import (
    EnvRecorder,
    RecordingWrapper,
    checked_mapping,
    kept,
    reset_options,
    reward_number,
)
from trajstore.integrations.spaces import describe_both
from trajstore.record.episode import Episode
from trajstore.store import Store

__all__ = ["RecordAECEpisodes", "RecordParallelEpisodes"]


class _Recording(RecordingWrapper):
    _other_api: type
    _refusal: str

    def __init__(
        self,
        env: AECEnv[Any, Any, Any] | ParallelEnv[Any, Any, Any],
        store: Store,
        run: str,
        *,
        infos: bool = True,
        metadata: Mapping[str, Any] | None = None,
        agent: object = None,
        hyperparameters: Mapping[str, Any] | None = None,
        purpose: str | None = None,
        parent: str | None = None,
        backing_files: BackingFiles | None = None,
    ) -> None:
        if isinstance(env, self._other_api):
            raise InvalidTypeError(self._refusal)
        super().__init__(env)  # type: ignore[call-arg]
        agents = {
            str(agent): describe_both(env.observation_space(agent), env.action_space(agent))
            for agent in getattr(env, "possible_agents", ())
        }
        name = getattr(env, "metadata", {}).get("name")
        named = {"env_id": name} if name else {}
        common = {**named, **checked_mapping(metadata, "metadata"), "per_agent": True}
        declared = Declaration(agent, hyperparameters, purpose, parent, backing_files)
        self._recorder = EnvRecorder(store, run, {"agents": agents}, common, declared)
        self._infos = infos
        self._episode: Episode | None = None
        self._finished: set[Any] = set()  # Only turn-based environments keep finished agents for another turn.


class RecordAECEpisodes(_Recording, BaseWrapper[Any, Any, Any]):
    """For turn-based environments. An agent's observation is recorded when its turn comes, and when it finishes."""

    _other_api = ParallelEnv
    _refusal = "this is a parallel environment; wrap it in RecordParallelEpisodes"

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._episode, self._finished, given = None, set(), reset_options(options)
        self.env.reset(seed=seed, options=options)
        agent = self.env.agent_selection
        infos = _by_name(self.env.infos) if self._infos else None
        self._episode = self._recorder.start({str(agent): self.env.observe(agent)}, infos, seed, options=given)

    def step(self, action: Any) -> None:
        env, taken = self.env, kept(action)
        actor = env.agent_selection
        leaves = actor in self._finished  # A finished agent takes one extra turn to leave, which is not a transition.
        env.step(action)
        episode, self._episode = self._episode, None
        if episode is not None and not (leaves and episode.finished):
            rows = self._rows(None if leaves else actor, taken)
            _record(episode, rows, over=self._finished.issuperset(env.agents), new_step=not leaves)
        self._episode = episode

    def _rows(self, actor: Any, action: Any) -> list[dict[str, Any]]:
        """The rows of one move.

        Rewards are read from `env.rewards`, which covers only this move. `env.last()` accumulates rewards, so it would
        count them twice.
        """
        env, rows = self.env, []
        for agent in dict.fromkeys(env.agents if actor is None else [actor, *env.agents]):
            terminated, truncated = env.terminations.get(agent, False), env.truncations.get(agent, False)
            observes = agent not in self._finished and (terminated or truncated or agent == env.agent_selection)
            if terminated or truncated:
                self._finished.add(agent)
            else:
                self._finished.discard(agent)
            reward = reward_number(env.rewards.get(agent, 0))
            if agent == actor or observes or reward:
                rows.append(
                    {
                        "agent": str(agent),
                        "action": action if agent == actor else None,
                        "reward": reward,
                        "observation": kept(env.observe(agent)) if observes else None,
                        "terminated": terminated,
                        "truncated": truncated,
                        "info": env.infos.get(agent) if self._infos else None,
                    }
                )
        return rows


class RecordParallelEpisodes(_Recording, BaseParallelWrapper[Any, Any, Any]):
    """For environments whose agents move together. An episode ends when no agent is left."""

    _other_api = AECEnv
    _refusal = "this is an AEC environment; wrap it in RecordAECEpisodes"

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._episode, given = None, reset_options(options)
        result = observations, infos = self.env.reset(seed=seed, options=options)
        own = _by_name(infos) if self._infos else None
        self._episode = self._recorder.start(_by_name(observations), own, seed, options=given)
        return result

    def step(self, actions: dict[Any, Any]) -> Any:
        taken = {agent: kept(actions[agent]) for agent in self.env.agents if agent in actions}
        result = observations, rewards, terminations, truncations, infos = self.env.step(actions)
        episode, self._episode = self._episode, None
        if episode is not None:
            rows = [
                {
                    "agent": str(agent),
                    "action": taken.get(agent),
                    "reward": reward_number(rewards.get(agent, 0)),
                    "observation": observations.get(agent),
                    "terminated": terminations.get(agent, False),
                    "truncated": truncations.get(agent, False),
                    "info": infos.get(agent) if self._infos else None,
                }
                for agent in dict.fromkeys([*taken, *rewards, *terminations])
            ]
            _record(episode, rows, over=not self.env.agents, new_step=True)
        self._episode = episode
        return result


def _by_name(by_agent: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(agent): value for agent, value in by_agent.items()}


def _record(episode: Episode, rows: list[dict[str, Any]], *, over: bool, new_step: bool) -> None:
    # The last agent was removed without producing a row, so add a step that ends the episode.
    if over and not rows and not episode.finished:
        episode.step(action=None, simultaneous=True, last=True)
    for number, row in enumerate(rows, 1):
        episode.step(**row, simultaneous=number > 1 or not new_step, last=over and number == len(rows))
