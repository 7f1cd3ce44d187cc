"""Which run a training goes to, and at which step, when its name is already in the store."""

from __future__ import annotations

import warnings
from typing import NamedTuple

from trajstore import identity
from trajstore.store import Store

_EARLIER = """
    SELECT
        arg_min(metadata ->> 'training_seed', position),
        coalesce(arg_max(TRY_CAST(metadata ->> 'timestep_offset' AS BIGINT), position), 0),
        sum(steps)
    FROM episodes WHERE run_id = ? HAVING count(*) > 0
"""


class Place(NamedTuple):
    """`offset` is added to the model's timesteps, so that a run's steps go on when the model counts from 0 again."""

    run: str
    offset: int


def find_place(store: Store, name: str, seed: int | None, timesteps: int) -> Place:
    earlier = store.sql(_EARLIER, [identity.named_run_id(name)]).fetchone()
    if earlier is None:
        return Place(name, 0)
    first_seed, offset, steps = earlier
    if seed is not None and str(seed) != first_seed:
        own = f"{name}/seed{seed}"
        warnings.warn(f"the run {name!r} has another seed, so this training is recorded as {own!r}", stacklevel=2)
        return find_place(store, own, seed, timesteps)
    if timesteps:
        return Place(name, offset)
    warnings.warn(
        f"the run {name!r} already has {steps:,} steps, and this training is added after them; "
        "if it does not continue that one, give it a name of its own",
        stacklevel=2,
    )
    return Place(name, steps)
