"""Builds reply bodies.

Items are inserted as their original text, so that no JSON encoder can alter them. Only session mode re-encodes items,
to set their rewards.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from trajstore.rollouts.buffer import Batch
from trajstore.rollouts.groups import Group, terminal_rewards


def envelope(message: str, items: Iterable[str] = (), meta: Any = None, *, success: bool = True) -> bytes:
    return (
        f'{{"success":{"true" if success else "false"},"message":{json.dumps(message)},'
        f'"data":{{"data":[{",".join(items)}],"meta_info":{json.dumps(meta) if meta else "{}"}}}}}'
    ).encode()


def of_batch(batch: Batch, *, sessions: bool) -> bytes:
    served = [pair for group in batch.groups for pair in _served(group, sessions)]
    rewards = [reward for _, reward in served if reward is not None and math.isfinite(reward)]
    versions = [item.weight_version or 0 for group in batch.groups for item in group]
    meta = {
        "batch_id": batch.id,
        "total_samples": len(served),
        "num_groups": len(batch.groups),
        "avg_group_size": len(served) / len(batch.groups),
        "avg_reward": sum(reward / len(rewards) for reward in rewards),
        "avg_weight_version": sum(versions) / len(versions),
        "max_weight_version": max(versions),
        "finished_groups": [json.loads(group[0].instance or "null") for group in batch.groups],
    }
    return envelope(f"{len(served)} items", (text for text, _ in served), meta)


def _served(group: Group, sessions: bool) -> Iterator[tuple[str, float | None]]:
    if not sessions:
        yield from ((item.item, item.reward) for item in group)
        return
    terminal = terminal_rewards(group)
    for item in group:
        content, reward = json.loads(item.item), terminal.get(item.session, item.reward)
        content["extra_info"] |= {"step_reward": content["reward"], "terminal_reward": reward}
        yield json.dumps(content | {"reward": reward}), reward
