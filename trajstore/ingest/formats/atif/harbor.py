"""The folder that Harbor keeps a trial in. The agent's trajectory has no reward; the verifier's files beside it do."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError, reason
from trajstore.ingest.formats.shared.documents import Document
from trajstore.ingest.formats.shared.trial_rows import number, wrong
from trajstore.text import lines
from trajstore.text.literals import parse_json

# In the order in which they count.
REWARD_FILES = ("result.json", "verifier/reward.json", "verifier/reward.txt")
AGENT_FOLDER = "agent"
_TRAJECTORY = re.compile(r"trajectory(?:[.-](.+))?\.json(?:\.gz)?", re.DOTALL)
_OWN_PART = re.compile(r"|cont-\d+")  # Any other is a subagent's.
_KEPT = ("task_name", "trial_name", "finished_at", "reward_valid")


def _part(path: Path) -> str | None:
    """What the file's name adds to `trajectory.json`. None if it is not in a trial's folder."""
    match = _TRAJECTORY.fullmatch(path.name) if path.parent.name == AGENT_FOLDER else None
    return (match[1] or "") if match else None


def reward_files(path: Path) -> list[Path]:
    part = _part(path)
    return (
        [path.parent.parent / name for name in REWARD_FILES] if part is not None and _OWN_PART.fullmatch(part) else []
    )


def complete(document: Document, path: Path) -> Document:
    """The trajectory under its trial's name and, unless it continues in another file, with the trial's reward."""
    part, folder = _part(path), path.parent.parent
    if part is None:
        return document
    trial = folder.parent.parent.name if folder.parent.name == "steps" else ""  # Of a task with several steps.
    document = document._replace(name=lines.printable(Path(trial, folder.name, part)))
    if (document.records[0].extra or {})["metadata"].get("continued_trajectory_ref"):
        return document
    for file in reward_files(path):
        if not file.is_file():
            continue
        try:
            # A file that is rewritten with an earlier reward must still count as changed.
            document = document._replace(stamp=b"%d" % file.stat().st_mtime_ns)
            if (graded := _verifier_result(file)) is not None:
                return _rewarded(document, graded)
        except (OSError, InvalidValueError) as error:
            return document._replace(note=f"it has no reward, because of {lines.printable(file)}: {reason(error)}")
    return document


def _verifier_result(file: Path) -> dict[str, Any] | None:
    content = lines.read_document(file)
    if file.suffix == ".txt":
        try:
            return {"rewards": {"reward": float(content)}}
        except ValueError:
            raise wrong("the reward", "a number", content.strip() or None) from None
    found = values.plain(parse_json(content), "the file")
    if file.name != REWARD_FILES[0]:
        return {"rewards": found}
    if not isinstance(found, dict) or "trial_name" not in found:
        return None
    graded = {name: found[name] for name in _KEPT if found.get(name) is not None}
    for group, name in (("verifier_result", "rewards"), ("exception_info", "exception_type")):
        if isinstance(found.get(group), dict) and found[group].get(name) is not None:
            graded[name] = found[group][name]
    return graded


def _rewarded(document: Document, graded: dict[str, Any]) -> Document:
    """The records keep their trails, so the reading without the reward counts as a snapshot of the same episode."""
    rewards = graded.get("rewards", {})
    if not isinstance(rewards, dict):
        raise wrong("rewards", "an object of numbers", rewards)
    numbers = {name: number(value + 0 if type(value) is bool else value, name) for name, value in rewards.items()}
    reward = next(iter(numbers.values())) if len(numbers) == 1 else numbers.get("reward")
    note = None
    if numbers and reward is None:
        note = f"it has no reward, because none of {', '.join(list(numbers)[:10])} is named reward; all are in metadata"
    extras = [dict(record.extra or {}) for record in document.records]
    extras[0]["metadata"] = extras[0]["metadata"] | {"harbor": graded}
    records = [record._replace(extra=extra) for record, extra in zip(document.records, extras, strict=True)]
    if records[1:]:
        cut_off = "exception_type" in graded
        extras[-1] |= {"ends": True, "terminated": not cut_off, "truncated": cut_off}
    if records[1:] and reward is not None and graded.get("reward_valid") is not False:
        extras[0]["roles"] = ["agent"]  # The user and the system do not share in the joint reward.
        last = max((index for index, extra in enumerate(extras) if extra.get("agent") == "agent"), default=-1)
        records[last] = records[last]._replace(reward=reward)
    return document._replace(records=records, note=note)
