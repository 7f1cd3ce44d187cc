"""The trainer_state.json of Hugging Face's Trainer. Its log_history becomes curves, and with --reward also trials.

Each checkpoint holds a copy of the history so far. All copies of one training are read as one source, which grows.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from trajstore import identity, values
from trajstore.errors import InvalidValueError
from trajstore.events import Trait
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared.curves import CurveParser, bad_line, point_line
from trajstore.ingest.formats.shared.tables import JsonLines, Row, TableParser, Trial, json_object
from trajstore.ingest.sources import Source
from trajstore.log.clock import Status, status_of
from trajstore.objectives import objective
from trajstore.text.lines import printable, read_document
from trajstore.text.literals import is_json

FILE = "trainer_state.json"
_CHECKPOINT = re.compile(r"(tmp-)?checkpoint-\d+|last-checkpoint")
_CLOCKS = ("epoch", "num_input_tokens_seen")  # Every row of a step repeats them.


class TrainerState(Format):
    name = "trainer-state"
    suffixes = (".json",)
    priority = 45
    telltales = ("*trainer_state*.json",)

    def runs(self, file: File) -> list[Run] | None:
        if not self.is_found_in_folder(file):
            return None
        state = _state(file.text())
        history, source, parser = state["log_history"], file.source, CurveParser(self.name)
        if folder := self.options_folder(file.path):
            key = (self.name, printable(folder))
            name = printable(Path(folder.name))
            source = source._replace(id=identity.short_id(*key), run_id=identity.run_id(*key), run=name)
            parser.experiment = printable(folder)
            if (current := _current(_copies(folder))) and not current.begins_with(_trail(history)):
                parser.note = (
                    f"it is left out, because the later {printable(current.path.relative_to(folder))} tells another "
                    "history of this training; to load both, copy it to a folder of its own"
                )
                return [Run(source._replace(text=b""), parser)]
            history = history[: _closing_row(history)] if current and current.goes_on(_trail(history)) else history
        curves = Run(source._replace(text=b"".join(_points(history))), parser)
        reward = file.options.reward
        if reward and not any(isinstance(row, dict) and reward in row for row in history):
            is_latest = parser.experiment is None or not current or current.path == file.path
            parser.note = f"its log_history has no {reward} so far, so it gives only curves" if is_latest else None
        elif reward:
            return [curves, self._trials(curves, reward, history, state.get("trial_params"))]
        return [curves]

    def is_found_in_folder(self, file: File) -> bool:
        if not (file.start.lstrip().startswith(b"{") and b'"log_history"' in file.start):
            return False
        lines = [line for line in file.head if line.strip()]
        if not is_json(lines[0]):
            return b'"global_step"' in file.start or file.path.name == FILE
        # A state on one line may as well be a row of a table.
        row = json_object(lines[0])
        return not lines[1:] and isinstance(row.get("log_history"), list) and file.options.reward not in row

    def options_folder(self, path: Path) -> Path | None:
        if path.name.removesuffix(".gz") != FILE:
            return None
        return path.parent.parent if _CHECKPOINT.fullmatch(path.parent.name) else path.parent

    def _trials(self, curves: Run, reward: str, history: list[Any], params: object) -> Run:
        source, options = curves.source, curves.source.options
        step, action = options.step or "step", params if isinstance(params, dict) else {}

        def trial(row: Row) -> Trial:
            return Trial(row.get(step), action, row.get(reward), row, final=False)

        goal, meaning = objective(reward, options.direction), (reward, step, options.revision)
        parser = TableParser(
            self.name, JsonLines(), trial, meaning, direction=goal.direction, traits=(Trait.OVER_TIME,)
        )
        parser.objectives, parser.experiment = (goal,), curves.parser.experiment
        write = values.JsonWriter().write
        text = b"".join(write(dict(sorted(row.items()))) + b"\n" for row in history if _is_entry(row))
        return Run(_other_source(source)._replace(text=text), parser)


FORMATS = [TrainerState()]


def _other_source(source: Source) -> Source:
    return source._replace(id=identity.short_id("trainer-trials", str(source.id)))


def _state(text: str) -> Row:
    try:
        state = json_object(text.encode())
    except InvalidValueError as error:
        raise InvalidValueError(f"the Trainer's state is damaged or incomplete: {error}") from None
    if not isinstance(state.get("log_history"), list):
        raise InvalidValueError("log_history: expected a list")
    return state


def _is_entry(row: object) -> bool:
    return isinstance(row, dict) and "step" in row


def _points(history: list[Any]) -> Iterator[bytes]:
    shown = None
    for index, row in enumerate(history):
        if not _is_entry(row):
            yield bad_line(f"log_history[{index}]: expected an object with a step")
            continue
        clocks = [row["step"], *map(row.get, _CLOCKS)]
        left_out = ("step", *(_CLOCKS if clocks == shown else ()))
        yield point_line(row["step"], None, {name: row[name] for name in sorted(row) if name not in left_out})
        shown = clocks


class _Trail(NamedTuple):
    """A hash of each row of a history, and how many of them come before the summary of its last training."""

    rows: list[int]
    trained: int


def _closing_row(history: list[Any]) -> int:
    """Where the closing summary is, or the length. No checkpoint has it, nor the evaluations that follow it."""
    for index in reversed(range(len(history))):
        row = history[index]
        if not isinstance(row, dict) or "loss" in row:
            break
        if "train_runtime" in row:
            return index
    return len(history)


def _trail(history: list[Any]) -> _Trail:
    return _Trail(list(map(hash, _points(history))), _closing_row(history))


class _Copy(NamedTuple):
    path: Path
    trail: _Trail

    def begins_with(self, other: _Trail) -> bool:
        return self.trail.rows[: other.trained] == other.rows[: other.trained]

    def goes_on(self, other: _Trail) -> bool:
        """Whether it was resumed from the last checkpoint of the other, and so lacks that one's summary."""
        return self.trail.rows[: len(other.rows)] != other.rows


def _copies(folder: Path) -> tuple[tuple[Path, Status], ...]:
    copies = []
    for place in (folder, *(entry for entry in folder.iterdir() if _CHECKPOINT.fullmatch(entry.name))):
        for path in (place / FILE, place / f"{FILE}.gz"):
            with suppress(OSError):
                copies.append((path, status_of(path)))
    return tuple(copies)


@lru_cache(8)
def _current(copies: tuple[tuple[Path, Status], ...]) -> _Copy | None:
    """The copy that was written last, or the longest that continues it: copying a folder can reorder the times.

    The others may be left over from an earlier training, or from steps that a resumed one has taken again.
    """
    read = []
    for path, (_, _, written, _) in copies:
        with suppress(OSError, InvalidValueError):  # Loading that file says what is wrong with it.
            read.append((written, _Copy(path, _trail(_state(read_document(path))["log_history"]))))
    if not read:
        return None
    _, last = max(read, key=lambda pair: (pair[0], pair[1].trail.trained))
    agreeing = (copy for _, copy in read if copy.begins_with(last.trail))
    return max(agreeing, key=lambda copy: (copy.trail.trained, len(copy.trail.rows)))
