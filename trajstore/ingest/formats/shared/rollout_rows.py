"""The one form in which every format whose records are rollouts hands them over."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, NamedTuple

from trajstore import identity, values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows, Trait
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.formats.shared import trial_rows
from trajstore.ingest.resume.chains import shown
from trajstore.record.rollouts import rollout_items
from trajstore.text.lines import decode

Row = dict[str, Any]


class Rollout(NamedTuple):
    """`item` has `messages`, `reward` and `extra_info`, and may have `uid`, `instance_id` and `step`.

    Without an `instance_id`, rollouts of one file and step are a group if they have the same `prompt`.
    `text` is the line, if that is a complete item as it stands.
    """

    item: Row
    prompt: Any = None
    text: str | None = None
    is_strict: bool = False  # Whether strict JSON holds all its values, which makes them quicker to write.


class RolloutRows(Rows, frozen=True, kw_only=True):
    """`rollouts` has one for each good line, by index, with a digest of the line's values. It is never stored."""

    rollouts: dict[int, tuple[bytes, Rollout]]


class RolloutParser(Parser):
    """A subclass sets `format` and implements `rollout`."""

    kind = "rollouts"
    traits = (Trait.ROLLOUTS,)
    header = b"rollouts"
    shares_run = False  # Whether the run is the file's folder, and not the file.

    def rollout(self, row: Row, text: str | None) -> Rollout:
        """`text` is the line, if it is strict JSON. Raise `InvalidValueError` for a bad line."""
        raise NotImplementedError

    def first_file(self) -> Path | None:
        """The file with which a shared run begins."""
        return None

    def parse(self, lines: list[bytes]) -> Rows:
        rollouts, bad = {}, {}
        for index, line in enumerate(lines):
            try:
                text = decode(line).removeprefix("\ufeff")
                row, strict = rollout_items.parse(text)
                if type(row) is not dict:
                    raise InvalidValueError(f"expected a JSON object, found {text[:40]!r}")
                digest = identity.digests_of_json([row])[0] if strict else identity.digest(values.plain(row, "the row"))
                item, prompt, whole, _ = self.rollout(row, text if strict else None)
                rollouts[index] = digest, Rollout(item, prompt, whole, strict and math.isfinite(item["reward"] or 0))
            except InvalidValueError as error:
                bad[index] = str(error), shown(line)
        nothing: list[Any] = [None] * len(lines)
        blank = bytes(identity.DIGEST_SIZE)
        digests = b"".join(rollouts[index][0] if index in rollouts else blank for index in range(len(lines)))
        return RolloutRows(step=nothing, reward=nothing, action_digest=digests, bad=bad, rollouts=rollouts)


def reward_of(value: Any, field: str) -> float | None:
    """Writers turn NumPy's numbers into text, and a check may answer with true or false."""
    return float(value) if type(value) is bool else trial_rows.number(value, field)


def text_of(row: Row, field: str) -> str:
    if type(value := row.get(field)) is not str:
        raise trial_rows.wrong(field, "text", value)
    return value
