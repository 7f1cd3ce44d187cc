"""An agent's trajectory in the Agent Trajectory Interchange Format: one episode. The format has no rewards."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.atif import harbor
from trajstore.ingest.formats.protocol import File
from trajstore.ingest.formats.shared.documents import Document, DocumentFormat
from trajstore.ingest.formats.shared.step_rows import Call, episode_records
from trajstore.ingest.formats.shared.trial_rows import whole_number, wrong
from trajstore.text import lines
from trajstore.text.literals import parse_json


class Atif(DocumentFormat):
    name = "atif"

    def resembles(self, file: File) -> bool:
        start = file.start
        has_steps = b'"steps"' in start and b'"step_id"' in start and b'"agent"' in start
        # With sorted keys, the agent's tool definitions may fill the start.
        has_tools = len(start) >= lines.HEAD_BYTES // 2 and b'"agent"' in start and b'"tool_definitions"' in start
        return start.lstrip().startswith(b"{") and (b'"ATIF-v' in start or has_steps or has_tools)

    def read(self, file: File) -> Document | None:
        document = _read(file.text())
        return None if document is None else harbor.complete(document, file.path)

    def companions(self, path: Path) -> list[Path]:
        return harbor.reward_files(path)


def _read(content: str) -> Document | None:
    root = parse_json(content)
    if not (isinstance(root, dict) and isinstance(root.get("agent"), dict) and isinstance(root.get("steps"), list)):
        return None
    root = values.plain(root, "the trajectory")
    model = root["agent"].get("model_name")
    calls = [_call(step, f"steps[{index}]", model) for index, step in enumerate(root.pop("steps"))]
    if len({call.step for call in calls}) < len(calls):
        raise InvalidValueError("two steps have the same step_id, so their order is unknown")
    if calls and root.get("final_metrics") is not None:
        calls[-1].ends = True
        calls[-1].truncated = bool(root.get("continued_trajectory_ref"))
        calls[-1].terminated = not calls[-1].truncated
    key = [root.get("session_id"), root.get("trajectory_id"), root["agent"].get("name")]
    return Document(episode_records(key, calls, metadata=root))


def _call(step: Any, path: str, model: Any) -> Call:
    if not isinstance(step, dict) or not isinstance(step.get("source"), str):
        raise wrong(path, "an object with a step_id and a source", step)
    source = step.pop("source")
    if source == "agent" and model and not step.get("model_name"):
        step["model_name"] = model
    return Call(
        step=whole_number(step.pop("step_id", None), f"{path}.step_id"),
        agent=source,
        action={name: step.pop(name) for name in ("message", "tool_calls") if name in step},
        observation=step.pop("observation", None),
        info=step,
    )


FORMATS = [Atif()]
