"""From an episode's calls to its transitions: which observation each action was taken on, and what it led to.

The view `rlds_steps` follows the same rules. A rejected call produces no transition.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trajstore.errors import StorageError
from trajstore.query.readback.exact import Call


@dataclass(slots=True)
class Transition:
    """`before` and `after` are the calls that hold the observations before and after the action.

    `own` means that each agent has observations of its own, so the call at position -1 holds one per agent.
    """

    call: Call
    before: Call | None
    after: Call | None
    reward: float
    terminated: bool
    truncated: bool
    own: bool = False


def check_whole(episode_id: str, calls: Sequence[Call]) -> None:
    """Raise if a recorded step is missing, because an action after the gap would be paired with a wrong observation."""
    for expected, call in enumerate(calls, -1):
        if call.batch is not None and call.position != expected:
            raise StorageError(
                f"episode {episode_id} lacks its step at position {expected}; "
                "run `trajstore verify`, and leave the episode out of the query to read the others"
            )


def shared(calls: Sequence[Call]) -> list[Transition]:
    """The transitions when all agents see one stream of observations.

    Calls with the same step number acted on the same observation.
    """
    result: list[Transition] = []
    before = latest = None
    for call in calls:
        if call.rejected:
            continue
        if call.position >= 0:
            if not result or call.step != result[-1].call.step:
                before = latest
            reward = math.nan if call.reward is None else call.reward
            result.append(Transition(call, before, call, reward, call.terminated, call.truncated))
        latest = call
    return result


def per_agent(calls: Sequence[Call]) -> list[Transition]:
    """The transitions when each agent has observations of its own.

    A call without an action adds its reward, flags and observation to that agent's last transition.
    """
    result = []
    seen: dict[str | None, Call] = {}
    latest: dict[str | None, Transition] = {}
    for call in calls[1:]:
        if call.rejected:
            continue
        if call.has_action:
            latest[call.agent] = Transition(call, seen.get(call.agent, calls[0]), None, 0.0, False, False, own=True)
            result.append(latest[call.agent])
        if call.has_observation:
            seen[call.agent] = call
        if (transition := latest.get(call.agent)) is not None:
            transition.reward += call.reward or 0.0
            transition.terminated |= call.terminated
            transition.truncated |= call.truncated
            if call.has_observation:
                transition.after = call
    # In an unfinished episode, an agent may not have seen the outcome of its last action.
    return [item for item in result if item.after is not None or item.terminated or item.truncated]
