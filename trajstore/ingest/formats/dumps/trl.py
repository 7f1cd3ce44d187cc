"""What TRL's GRPO trainer writes with `log_completions`: completions/completions_NNNNN.parquet for each logged step."""

from __future__ import annotations

import re
from bisect import bisect_left
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.dumps import chats, trl_rewards, turns
from trajstore.ingest.formats.dumps.common import StepFileParser, is_wanted_as_table, step_files
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared.rollout_rows import Rollout, Row
from trajstore.ingest.formats.shared.trial_rows import whole_number, wrong
from trajstore.log.clock import status_of
from trajstore.record.rollouts import rollout_items
from trajstore.text.lines import printable, read_document
from trajstore.text.literals import parse_json

_KEYS = {"step", "prompt", "completion"}
_FILE_NAME = re.compile(r"completions_([0-9]+)\.parquet")
_CHECKPOINT = re.compile(r"checkpoint-([0-9]+)")
_SAMPLED_FILES = 8  # The first ones decide for the whole run which columns are rewards.
_SAMPLED_ROWS = 1024
_REPEATED = (
    "its completions are those of the file before it, as when TRL trains on a batch for several steps; "
    "their extra_info has repeats_step"
)


class Trl(Format):
    """It also reads a Parquet file of conversations, if that is named. In a folder, such a file is a data set."""

    name = "trl"
    suffixes = (".parquet",)
    priority = 14  # Before the format that takes every other Parquet file.

    def runs(self, file: File) -> list[Run] | None:
        if not (file.start.startswith(b"PAR1") and b"\0" in file.start):
            return None
        from trajstore.ingest.formats.dumps import parquet_files
        from trajstore.ingest.formats.shared import parquet_rows

        if file.options.reward and is_wanted_as_table(file, parquet_rows.head(file.path)):
            return None
        source = file.source._replace(text=partial(parquet_files.lines, file.path))
        columns = parquet_files.columns(file.path)
        if columns.keys() >= _KEYS and ("advantage" in columns or _FILE_NAME.fullmatch(file.path.name)):
            return [_TrlParser(file.path, columns).run(source)]
        first = chats.chats_among(islice(parquet_files.rows(file.path), 100)) if "messages" in columns else []
        return [chats.run_of(source, first)] if first else None

    def is_found_in_folder(self, file: File) -> bool:
        """A file of TRL's name that is damaged or unfinished is found too, and loading it says so."""
        if not file.start.startswith(b"PAR1") or "completions" not in file.path.name:
            return False
        from trajstore.ingest.formats.dumps import parquet_files

        columns = parquet_files.columns(file.path)
        return columns.keys() >= _KEYS and ("advantage" in columns or bool(_FILE_NAME.fullmatch(file.path.name)))

    def companions(self, path: Path) -> list[Path]:
        """While some of the evidence is missing, the folder in which it will appear stands in for it."""
        if not _FILE_NAME.fullmatch(path.name):
            return []
        first, states = _first_files(path), _states(path)
        found = next(filter(Path.is_file, states), None)
        awaited = [path.parent] if len(first) < _SAMPLED_FILES else []
        return (
            [other for other in first if other != path]
            + awaited
            + ([found] if found else [path.parent.parent, *states[:2]])
        )


def _first_files(path: Path) -> list[Path]:
    with suppress(OSError):
        return list(step_files(path.parent, _FILE_NAME)[:_SAMPLED_FILES])
    return []


def _states(path: Path) -> list[Path]:
    """Where the trainer may have saved its log."""
    output = path.parent.parent
    with suppress(OSError):
        return [folder / "trainer_state.json" for folder in (output, *step_files(output, _CHECKPOINT))]
    return []


@lru_cache(maxsize=16)
def _rewards(columns: tuple[tuple[str, type], ...], evidence: tuple[tuple[Path, object], ...]) -> trl_rewards.Rewards:
    from trajstore.ingest.formats.dumps import parquet_files

    files, log = [], []
    for path, _ in evidence:
        with suppress(OSError, InvalidValueError):  # Each of these files is reported when it is loaded itself.
            if path.suffix == ".json":
                match parse_json(read_document(path)):
                    case {"log_history": [*entries]}:
                        log = [entry for entry in entries if type(entry) is dict]
            elif tuple(parquet_files.columns(path).items()) == columns:
                files.append([row | {"completion": None} for row in islice(parquet_files.rows(path), _SAMPLED_ROWS)])
    return trl_rewards.choose(dict(columns), files, log)


class _TrlParser(StepFileParser):
    format = "trl"
    file_name = _FILE_NAME

    def __init__(self, path: Path, columns: dict[str, type]) -> None:
        super().__init__(path)
        evidence = [*_first_files(path), *islice(filter(Path.is_file, _states(path)), 1)] if self.shares_run else [path]
        self._rewards, note = _rewards(tuple(columns.items()), tuple((one, status_of(one)) for one in evidence))
        self._repeats = self._repeated_step() if self.shares_run else None
        self.note = "; ".join(filter(None, (note, None if self._repeats is None else _REPEATED))) or None
        self.context = repr((self._rewards, self._repeats))

    def run_name(self, folder: Path) -> str:
        if folder.name == "completions" and folder.parent.name:
            return printable(Path(folder.parent.name))
        return super().run_name(folder)

    def _repeated_step(self) -> int | None:
        """The step of the file before this one, if the two differ in nothing else."""
        from trajstore.ingest.formats.dumps import parquet_files

        files = self.files()
        if not (index := bisect_left(files, _step_of(self.path), key=_step_of)):
            return None
        with suppress(OSError, InvalidValueError):
            both = (
                (repr(row | {"step": 0}) for row in parquet_files.rows(path)) for path in (files[index - 1], self.path)
            )
            if all(one == other for one, other in zip_longest(*both)):
                return _step_of(files[index - 1])
        return None

    def rollout(self, row: Row, text: str | None) -> Rollout:
        prompt, completion = row.get("prompt"), row.get("completion")
        extra = {name: value if value == value else None for name, value in row.items() if name not in _KEYS}
        if type(prompt) is str and type(completion) is str:
            messages, has_turns = turns.chat(prompt, completion)
            extra |= {"prompt": prompt} if has_turns else {}
        else:
            messages = [*_turns(prompt, "prompt", "user"), *_turns(completion, "completion", "assistant")]
        if self._repeats is not None:
            extra["repeats_step"] = self._repeats
        step, reward = whole_number(row.get("step"), "step"), trl_rewards.total(row, self._rewards)
        return Rollout({"messages": messages, "reward": reward, "step": step, "extra_info": extra}, [prompt])


def _step_of(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])


def _turns(value: Any, field: str, role: str) -> list[Row]:
    if type(value) is str:
        return [turns.turn(role, value)]
    try:
        return rollout_items.checked_chat(value)
    except InvalidValueError:
        raise wrong(field, "text or a list of messages", value) from None
