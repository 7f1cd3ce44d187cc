"""An agent's trajectory in the Agent Trajectory Interchange Format: one episode. The format has no rewards."""

from __future__ import annotations

from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

from trajstore import identity, values
from trajstore.errors import InvalidValueError
from trajstore.events import Trait
from trajstore.ingest import sources
from trajstore.ingest.formats.atif import harbor
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared.documents import Document, DocumentFormat, has_json_lines, run_of
from trajstore.ingest.formats.shared.endings import last_bytes
from trajstore.ingest.formats.shared.step_rows import Call, episode_records
from trajstore.ingest.formats.shared.trial_rows import whole_number, wrong
from trajstore.text import lines
from trajstore.text.literals import parse_json

_JOB_KEYS = (b'"n_total_trials"', b'"stats"')
_TRAJECTORIES = ("trajectory.json", "trajectory.json.gz")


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
        return harbor.companions(path)


class HarborResult(Format):
    """The result.json of a trial without a trajectory, because the agent writes none, never started or was cut off.

    Its episode is in the run that the trajectory would have, and gives way to that.
    """

    name = "harbor-result"
    suffixes = ()
    names = (harbor.RESULT,)
    priority = 20
    telltales = (harbor.CONFIG, "trajectory*.json")

    def runs(self, file: File) -> list[Run] | None:
        if file.path.name == harbor.RESULT and all(key in file.start[:1024] for key in _JOB_KEYS):
            summary = Document([], note="it only sums up a Harbor job; ingest its folder", traits=(Trait.SUPPLEMENT,))
            return [run_of(summary, file.source, self.name)]
        folders = self._folders(file)
        if folders is None:
            return None
        return [self._run(file, folder) for folder in list(filterfalse(_has_trajectory, folders)) or folders]

    def is_found_in_folder(self, file: File) -> bool:
        if file.path.name != harbor.RESULT or _has_trajectory(file.path.parent):
            return False
        return not all(map(_has_trajectory, self._folders(file) or ()))

    def why_not_loaded(self, file: File) -> str | None:
        if file.path.name.lower().startswith(harbor.CONFIG):
            return "its Harbor trial has no result.json or trajectory so far" if harbor.has_only_begun(file) else ""
        return "" if harbor.is_counted(file.path) and not file.start.strip() else None

    def _folders(self, file: File) -> list[Path] | None:
        """The trial's folder, or those of its steps. None if the file is no trial's result."""
        is_named = b'"trial_name"' in file.start and b'"training_iteration"' not in file.start
        if file.path.name != harbor.RESULT or not is_named:
            return None
        try:
            result = harbor.read_result(file.path)
        except InvalidValueError:
            if has_json_lines(file):
                return None
            raise
        if result is None or result.keys().isdisjoint(("task_name", "verifier_result")):
            return None
        steps = file.path.with_name(harbor.STEPS_FOLDER)
        names = [name for name in harbor.step_results(result) if name == Path(name).name and name.strip(".")]
        found = [steps / name for name in names] or sorted(agent.parent for agent in steps.glob("*/agent"))
        return found or [file.path.parent]

    def _run(self, file: File, folder: Path) -> Run:
        missing = sources.identify(folder / harbor.AGENT_FOLDER / _TRAJECTORIES[0])
        source, parser = run_of(harbor.placeholder(missing.path), missing, self.name)
        own = identity.short_id("harbor result", source.run_id)
        return Run(file.source._replace(id=own, run_id=source.run_id, run=source.run, text=source.text), parser)


def _has_trajectory(folder: Path) -> bool:
    """A torn one does not count. Harbor indents its own, so their last line shows that they are whole."""
    for name in _TRAJECTORIES:
        with suppress(OSError, ValueError):
            file = File(sources.identify(folder / harbor.AGENT_FOLDER / name))
            if Atif().resembles(file) and (last_bytes(file.path).rstrip().endswith(b"\n}") or parse_json(file.text())):
                return True
    return False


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


FORMATS = [Atif(), HarborResult()]
