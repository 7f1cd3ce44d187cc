"""Stable-Baselines3's logs, and the monitor files of Stable Baselines and OpenAI's baselines before it.

monitor.csv has the return and length of each finished episode, and none of its steps. progress.csv and progress.json
have metrics over the course of one training.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.events import Rows, Trait
from trajstore.ingest.formats import registry
from trajstore.ingest.formats.protocol import LFS_POINTER, File, Format, Parser, Run
from trajstore.ingest.formats.ray_tune.results import has_result_json
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.step_rows import Record, build_rows
from trajstore.ingest.formats.shared.tables import Row, TableParser, Trial
from trajstore.ingest.formats.shared.trial_rows import number, whole_number
from trajstore.text import cells, csv_records
from trajstore.text import lines as text

_COMMENT = re.compile(rb'"?#\s*\{.*t_start')
_JSON_COMMENT = re.compile(rb'\{.*"t_start"')
_ENV_ID = re.compile(rb'env_id"+\s*:\s*"+([^"]+)"')
_COLUMNS = ("r", "l", "t")
_ROW = re.compile(rb"-?\d[-+.e\d]*,\d+,\d[-+.e\d]*(,|\Z)")
_GLUED_HEADER = re.compile(rb"\Ar,l,t(?=-?\d)")  # Some versions of baselines lost the line break after it.
_RANK = r"\d+(?:\.(?:0|[1-9]\d*))*"  # As in 0.1.monitor.csv. 0.01 would be a setting.
_WORKER = rf"(?:worker|rank|monitor)[-_.]?{_RANK}"
_OF_ONE_TRAINING = re.compile(
    rf"(?:(?:{_RANK}|{_WORKER}|(?:train(?:ing)?|(?P<part>eval(?:uation)?|test))(?:[-_.]?{_RANK})?)[._])?"
    r"(?:monitor|progress)\.(?:csv|json)(?:\.gz)?"
)
_PROGRESS_FILES = ("progress.csv", "progress.json")
_STEP, _OLD_STEP = "time/total_timesteps", "time/total timesteps"  # One file can have both.
_STEPS = (_STEP, _OLD_STEP, "total_timesteps", "total timesteps")
_OTHER_STEPS = ("time/iterations", "time/episodes")
_REWARDS = ("rollout/ep_rew_mean", "ep_rew_mean", "ep_reward_mean")
_GROUPS = ("time/", "rollout/", "train/", "eval/")


class Monitor(Format):
    name = "sb3-monitor"
    priority = 20
    telltales = ("*monitor.csv",)  # No table of a user's has such a name.

    def runs(self, file: File) -> list[Run] | None:
        name = file.path.name.removesuffix(".gz")
        has_usual_name = name.endswith("monitor.csv")
        if not (has_usual_name or b"t_start" in file.start[:4096].lower()):
            return None
        head = file.head
        if name.endswith("monitor.json") and _JSON_COMMENT.match(head[0]):
            return _runs(file, _MonitorParser(tables.JsonLines(), head, _JSON_COMMENT))
        table = tables.find(head, lambda names: set(_COLUMNS) <= set(names), _COLUMNS.__contains__)
        if table is None and (has_usual_name or (head and _COMMENT.match(head[0]))):
            table = _without_whole_header(file)
        return _runs(file, _MonitorParser(table, head, _COMMENT)) if isinstance(table, tables.Csv) else None

    def why_not_loaded(self, file: File) -> None:
        if file.start.strip() and not file.start.startswith(LFS_POINTER) and not registry.is_left_out(file):
            raise InvalidValueError("it has the name of a tool's log, but not its header or keys; it may be damaged")


class Progress(Format):
    name = "sb3-progress"
    priority = 35

    def runs(self, file: File) -> list[Run] | None:
        start, has_usual_name = file.start.lower(), file.path.name.removesuffix(".gz") in _PROGRESS_FILES
        if not (has_usual_name or _STEP.encode() in start or _OLD_STEP.encode() in start):
            return None

        def fits(names: list[str]) -> bool:
            is_sb3s = any(name in _REWARDS or name in ("time/fps", *_OTHER_STEPS) for name in names)
            is_timed = any(name in _STEPS or name.startswith("time/") for name in names)
            return _STEP in names or _OLD_STEP in names or (has_usual_name and is_sb3s and is_timed)

        def is_known(name: str) -> bool:
            return name.startswith(_GROUPS) and not (name == _STEP and _OLD_STEP.encode() in file.start)

        table = tables.find(file.head, fits, is_known)
        if table is None:
            return None
        if isinstance(table, tables.Csv):
            table.numbers = {name for name in table.names if name.startswith(_GROUPS)}
        columns, options = tables.columns(table, file.head), file.options
        rewards = (options.reward,) if options.reward else _REWARDS[:1] if _STEP in columns else _REWARDS
        has_steps = not set(_STEPS).isdisjoint(columns)
        steps = (options.step,) if options.step else _STEPS if has_steps else _OTHER_STEPS

        def trial(row: Row) -> Trial:
            return Trial(_first(row, steps), {}, _first(row, rewards), row, final=False)

        parser = TableParser(self.name, table, trial, traits=(Trait.OVER_TIME,))
        if set(rewards).isdisjoint(columns):
            parser.note = f"no column {rewards[0]} so far; --reward COLUMN names the reward"
        elif not has_steps and not options.step:
            parser.note = f"no column {_STEP}, so its steps are not env steps; --step COLUMN names the step"
        elif file.path.name == "progress.csv" and file.path.with_name("progress.json").exists():
            parser.note = "progress.json beside it logs the same training; curves and reports use only the longer one"
        return _runs(file, parser)

    def is_found_in_folder(self, file: File) -> bool:
        return not has_result_json(file.path) and super().is_found_in_folder(file)


FORMATS = [Monitor(), Progress()]


def _first(row: Row, names: tuple[str, ...]) -> Any:
    return next((row[name] for name in names if name in row), None)


def _runs(file: File, parser: TableParser | _MonitorParser) -> list[Run]:
    """All these files have the same few names, so a run is named after its folder too."""
    run = (
        file.source.run
        if "/" in file.source.run
        else f"{Path(text.printable(file.path.parent)).name}/{file.source.run}"
    )
    parser.experiment = _training(file.path)
    return tables.runs(file.source._replace(run=run), parser, parser.table)


def _training(path: Path) -> str | None:
    """The path that all workers and logs of the file's training share. Its evaluation has a path of its own."""
    found = _OF_ONE_TRAINING.fullmatch(path.name)
    if found is None:
        return None
    folder = path.parent
    # Workers are numbered from 0. Without a rank_0 beside it, rank_8 may be a setting, such as LoRA's.
    if re.fullmatch(_WORKER, folder.name) and (
        "rank" not in folder.name or folder.with_name(re.sub(r"\d+", "0", folder.name)).exists()
    ):
        folder = folder.parent
    return text.printable(folder / found["part"] if found["part"] else folder)


def _without_whole_header(file: File) -> tables.Table | None:
    """With override_existing=False, a new file gets no header. Further columns are then known by their places."""
    head = file.head
    below = [line for line in head if line.strip() and not _COMMENT.match(line)]
    if below and _GLUED_HEADER.match(below[0]):
        return tables.Csv(list(_COLUMNS), ",", [])
    if table := tables.find(head, lambda names: {"r", "l"} <= set(names), _COLUMNS.__contains__):
        return table
    for index, line in enumerate(below[:3]):  # The comment and the header may both be damaged.
        if row := _ROW.match(line):
            first = text.decode(csv_records.first(below[index:], ","))
            width = len(cells.split_cells(first)) if row[1] else len(_COLUMNS)
            return tables.Csv([*_COLUMNS, *(f"column{at + 1}" for at in range(len(_COLUMNS), width))], ",", [])
    if below[1:] and _COMMENT.match(head[0]) and not file.options.reward:
        raise InvalidValueError(
            f"line {head.index(below[0]) + 1}: expected a monitor's header with r and l, the return and the length of "
            f"each episode; found {text.printable(below[0][:80])!r}"
        )
    return None


class _MonitorParser(Parser):
    format = "sb3-monitor"
    kind = "episodes"

    def __init__(self, table: tables.Table, head: list[bytes], comment: re.Pattern[bytes]) -> None:
        self.table, self._comment = table, comment
        self._metadata = _metadata(next(filter(comment.match, head), b""))
        self.header = repr(self._metadata).encode()  # A rerun has another start, so none of its rows is a repeat.
        self.fingerprint = table.fingerprint
        env_id = self._metadata.get("env_id")
        if env_id is None and (found := _ENV_ID.search(head[0])):  # The comment is damaged.
            env_id = text.printable(found[1])
        self.setting = env_id if isinstance(env_id, str) and env_id != "None" else None

    def is_whole(self, line: bytes) -> bool:
        return self.table.is_whole(line)

    def is_filler(self, line: bytes) -> bool:
        return self.table.is_filler(line) or self._comment.match(line) is not None

    def parse(self, lines: list[bytes]) -> Rows:
        return build_rows(lines, self._record)

    def _record(self, line: bytes) -> Record:
        row = self.table.row(_GLUED_HEADER.sub(b"", line))
        length, total = (self.table.number(row.pop(name, None), name) for name in ("l", "r"))
        return Record(whole_number(length, "l"), number(total, "r"), extra=self._metadata | row)


def _metadata(comment: bytes) -> dict[str, Any]:
    content = comment[comment.find(b"{") : comment.rfind(b"}") + 1]
    try:
        return tables.json_object(content.replace(b'""', b'"') if b'""t_start' in content else content)
    except InvalidValueError:
        return {"comment": comment.decode(errors="replace")} if comment else {}
