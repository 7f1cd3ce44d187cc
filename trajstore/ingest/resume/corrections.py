"""Finding the stored lines that a corrected parser reads differently."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from trajstore.events import Rows
from trajstore.ingest.resume.chains import chain_id

_TEXTS = ("action", "observation", "env_params", "extra", "facts")


def misread(
    chains: Sequence[bytes], rows: Rows, position: int, stored: Mapping[int, tuple[Any, ...]]
) -> dict[int, tuple[bool, bool]]:
    """The indexes of those lines, each with whether it was a bad line and whether more than its position differs.

    `position` is that of the first of the `rows`, and `stored` is as `Ledger.rows` gives it.
    """
    texts = [getattr(rows, name).decode().split("\n") if getattr(rows, name) else [""] * len(chains) for name in _TEXTS]
    found = {}
    for index, chain in enumerate(chains):
        reason = rows.bad[index][0] if index in rows.bad else None
        now = (rows.step[index], rows.reward[index], reason, rows.exact.get(index), *(t[index] or None for t in texts))
        before = stored.get(chain_id(chain))
        if before is not None:
            differs = before[1:] != now and repr(before[1:]) != repr(now)  # By repr, NaN equals NaN.
            if differs or before[0] != position:
                found[index] = before[3] is not None, differs
        position += reason is None
    return found
