"""The folder that Harbor keeps a trial in. The agent's trajectory has no reward; the verifier's files beside it do."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from trajstore import identity, values
from trajstore.errors import InvalidValueError, reason
from trajstore.events import Trait
from trajstore.ingest.formats.protocol import File
from trajstore.ingest.formats.shared.documents import Document
from trajstore.ingest.formats.shared.step_rows import Call, episode_records
from trajstore.ingest.formats.shared.trial_rows import number, wrong
from trajstore.text import lines
from trajstore.text.literals import parse_json

RESULT = "result.json"
REWARD_FILES = (RESULT, "verifier/reward.json", "verifier/reward.txt")  # In the order in which they count.
AGENT_FOLDER, _USER_FOLDER, STEPS_FOLDER = "agent", "user-agent", "steps"
CONFIG = "config.json"
_TRAJECTORY = re.compile(r"trajectory(?:[.-](.+))?\.json(?:\.gz)?", re.DOTALL)
_OWN_PART = re.compile(r"|cont-\d+")  # Any other is a subagent's.
_KEPT = ("task_name", "trial_name", "finished_at", "reward_valid")


def _part(path: Path) -> str | None:
    """What the file's name adds to `trajectory.json`. None if it is not in a trial's folder."""
    match = _TRAJECTORY.fullmatch(path.name) if path.parent.name == AGENT_FOLDER else None
    return (match[1] or "") if match else None


def _trial_folder(folder: Path) -> Path:
    """In a task with several steps, each has a folder of its own below the trial's."""
    return folder.parent.parent if folder.parent.name == STEPS_FOLDER else folder


def companions(path: Path) -> list[Path]:
    if _part(path) is None:
        return []
    folder = path.parent.parent
    return [*(folder / name for name in REWARD_FILES), *(_trial_folder(folder) / name for name in (RESULT, CONFIG))]


def has_only_begun(config: File) -> bool:
    """Whether this is the config of a trial that has neither a result nor a trajectory."""
    trial = config.path.parent
    try:
        if (trial / RESULT).exists() or b'"trial_name"' not in config.start:
            return False
    except (OSError, InvalidValueError):  # Most files with this name are not Harbor's.
        return False
    return not any(any(trial.glob(f"{step}{AGENT_FOLDER}/trajectory*.json*")) for step in ("", f"{STEPS_FOLDER}/*/"))


def is_counted(path: Path) -> bool:
    """Whether this is the trajectory of a trial that its result stands for."""
    return _part(path) is not None and (_trial_folder(path.parent.parent) / RESULT).exists()


def read_result(file: Path) -> dict[str, Any] | None:
    """A trial's result.json. None if the file is another one, such as the job's."""
    found = values.plain(parse_json(lines.read_document(file)), "the file")
    return found if isinstance(found, dict) and "trial_name" in found else None


def step_results(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    found = result.get("step_results")
    steps = found if isinstance(found, list) else []
    return {step["step_name"]: step for step in steps if isinstance(_get(step, "step_name"), str)}


def _get(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def placeholder(path: Path) -> Document:
    """The episode of a trial whose trajectory, at this path, is missing. One empty step carries its reward."""
    records = episode_records("no trajectory", [Call(step=0, agent="agent")], metadata={}, placeholder=True)
    return complete(Document(records), path)._replace(stamp=b"")  # A result says itself when it was written.


def complete(document: Document, path: Path) -> Document:
    """The trajectory under its trial's name and, unless it continues in another file, with the trial's reward."""
    if path.parent.name == _USER_FOLDER and _TRAJECTORY.fullmatch(path.name):
        return document._replace(traits=(Trait.SUPPLEMENT,), note="it is a simulated user's, so it is no episode")
    part, folder = _part(path), path.parent.parent
    if part is None:
        return document
    trial, metadata = _trial_folder(folder), (document.records[0].extra or {})["metadata"]
    document = document._replace(name=lines.printable(Path(trial.name * (trial != folder), folder.name, part)))
    is_graded = bool(_OWN_PART.fullmatch(part)) and not metadata.get("continued_trajectory_ref")
    document = _in_experiment(document, trial, metadata.get("agent"), is_graded=is_graded)
    return _graded(document, folder) if is_graded else document


def _in_experiment(document: Document, trial: Path, own: Any, *, is_graded: bool) -> Document:
    """One experiment has a job's trials of one agent and model. What gets no reward is apart, or it would count as 0.

    `own` is the agent as the trajectory describes it.
    """
    result = config = None
    with suppress(OSError, InvalidValueError):  # A damaged result gets a warning where its reward is read.
        result = read_result(trial / RESULT)
    with suppress(OSError, InvalidValueError):
        config = _get(result, "config") or parse_json(lines.read_document(trial / CONFIG))
    if (agent := _get(result, "agent_info", "name")) is not None:
        model = _get(result, "agent_info", "model_info", "name")
    else:
        described = _get(config, "agent") if _get(config, "agent", "name") else own
        agent, model = _get(described, "name"), _get(described, "model_name")
        model = model and str(model).split("/", 1)[-1]  # A result names it without its provider.
    tags: dict[str, object] = {name: value for name, value in (("agent", agent), ("model", model)) if value}
    setting = identity.digest([tags, _get(config, "agent", "kwargs") or {}]).hex() if tags else None
    # Harbor's own folders always have a config. In others, only some of the trials may name their agent.
    label = [str(value).replace("/", "_") for value in tags.values() if config] + ["parts"] * (not is_graded)
    experiment = values.storable("__".join([lines.printable(trial.parent), *label]))
    return document._replace(experiment=experiment, setting=setting, tags=tags, traits=(Trait.ONE_TRIAL,))


def _graded(document: Document, folder: Path) -> Document:
    trial = _trial_folder(folder)
    known: dict[str, Any] = {}  # What the trial's result says of a step.
    for file in dict.fromkeys([trial / RESULT, *(folder / name for name in REWARD_FILES)]):
        if not file.is_file():
            continue
        try:
            # A file that is rewritten with an earlier reward must still count as changed.
            document = document._replace(stamp=b"%d" % file.stat().st_mtime_ns)
            if file.name != RESULT:
                return _rewarded(document, known | {"rewards": _verifier_rewards(file)})
            if (result := read_result(file)) is None:
                continue
            known = {name: result[name] for name in _KEPT if result.get(name) is not None}
            if file.parent == folder:
                return _rewarded(document, known | _outcome(result))
            known |= _of_trial(result, folder.name)
            if (step := step_results(result).get(folder.name)) is not None:
                return _rewarded(document, known | (_outcome(step) or _outcome(result, "exception_type")))
        except (OSError, InvalidValueError) as error:
            return document._replace(note=f"it has no reward, because of {lines.printable(file)}: {reason(error)}")
    return _rewarded(document, known) if known else document


def _verifier_rewards(file: Path) -> Any:
    content = lines.read_document(file)
    if file.suffix != ".txt":
        return values.plain(parse_json(content), "the file")
    try:
        return {"reward": float(content)}
    except ValueError:
        raise wrong("the reward", "a number", content.strip() or None) from None


def _outcome(result: dict[str, Any], only: str | None = None) -> dict[str, Any]:
    """The rewards and the exception of a trial, or of one of its steps."""
    groups = {"rewards": "verifier_result", "exception_type": "exception_info"}
    found = {name: _get(result, group, name) for name, group in groups.items() if only in (None, name)}
    return {name: value for name, value in found.items() if value is not None}


def _of_trial(result: dict[str, Any], step_name: str) -> dict[str, Any]:
    """Harbor makes a trial's reward from those of its steps, as their mean or as the last."""
    reward, _ = _reward(_outcome(result).get("rewards", {}))
    is_valid = reward is not None and result.get("reward_valid") is not False
    return {"step_name": step_name, "trial_reward": reward if is_valid else 0.0}


def _reward(rewards: Any) -> tuple[float | None, str | None]:
    """The one that counts, or else a note on why none does."""
    if not isinstance(rewards, dict):
        raise wrong("rewards", "an object of numbers", rewards)
    numbers = {name: number(value + 0 if type(value) is bool else value, name) for name, value in rewards.items()}
    reward = next(iter(numbers.values())) if len(numbers) == 1 else numbers.get("reward")
    if numbers and reward is None:
        names = ", ".join(list(numbers)[:10])
        return None, f"it has no reward, because none of {names} is named reward; all are in metadata"
    return reward, None


def _rewarded(document: Document, graded: dict[str, Any]) -> Document:
    """The records keep their trails, so the reading without the reward counts as a snapshot of the same episode."""
    reward, note = _reward(graded.get("rewards", {}))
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
