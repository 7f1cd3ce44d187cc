"""From an episode's calls to its transitions: which observation each action was taken on, and what it led to.

The view `rlds_steps` follows the same rules. A rejected call produces no transition.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator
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


def without_gaps(episode_id: str, calls: Iterable[Call]) -> Iterator[Call]:
    """Raise if a recorded step is missing, because an action after the gap would be paired with a wrong observation."""
    for expected, call in enumerate(calls, -1):
        if call.batch is not None and call.position != expected:
            raise StorageError(
                f"episode {episode_id} lacks its step at position {expected}; "
                "run `trajstore verify`, and leave the episode out of the query to read the others"
            )
        yield call


def shared(calls: Iterator[Call]) -> Iterator[Transition]:
    """The transitions when all agents see one stream of observations.

    Calls with the same step number acted on the same observation.
    """
    before = latest = step = None
    for call in calls:
        if call.rejected:
            continue
        if call.position >= 0:
            if call.step != step:
                before, step = latest, call.step
            reward = math.nan if call.reward is None else call.reward
            yield Transition(call, before, call, reward, call.terminated, call.truncated)
        latest = call


def per_agent(calls: Iterator[Call]) -> Iterator[Transition]:
    """The transitions when each agent has observations of its own.

    A call without an action adds its reward, flags and observation to that agent's last transition. So a
    transition is complete only when its agent acts again, and those after it wait for it.
    """
    first = next(calls, None)
    waiting: deque[Transition] = deque()
    seen: dict[str | None, Call] = {}
    latest: dict[str | None, Transition] = {}
    for call in calls:
        if call.rejected:
            continue
        if call.has_action:
            latest[call.agent] = Transition(call, seen.get(call.agent, first), None, 0.0, False, False, own=True)
            waiting.append(latest[call.agent])
            while waiting[0] is not latest[waiting[0].call.agent]:
                if _has_outcome(complete := waiting.popleft()):
                    yield complete
        if call.has_observation:
            seen[call.agent] = call
        if (transition := latest.get(call.agent)) is not None:
            transition.reward += call.reward or 0.0
            transition.terminated |= call.terminated
            transition.truncated |= call.truncated
            if call.has_observation:
                transition.after = call
    yield from filter(_has_outcome, waiting)


def _has_outcome(item: Transition) -> bool:
    """In an unfinished episode, an agent may not have seen the outcome of its last action."""
    return item.after is not None or item.terminated or item.truncated
