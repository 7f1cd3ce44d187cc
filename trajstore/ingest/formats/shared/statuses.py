"""What a row's own columns say of how its trial ended, in the words of trackers, schedulers and people."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from trajstore import credentials
from trajstore.text.lines import printable
from trajstore.text.numbers import MISSING
from trajstore.text.text_cells import NUMBER, words

_OWNER = "(?:(?:run|job|trial|task|exit|final|slurm|info|attributes|execution|train|training) )?"
_COLUMNS = {
    "status": re.compile(f"{_OWNER}(?:status|state)"),
    "error": re.compile(
        f"{_OWNER}(?:error|err|exception|traceback|failure|fail)(?: (?:message|msg|reason|text|type))?"
    ),
    "flag": re.compile("(?:is |has )?(?:failed|crashed|errored|oom|timed out)"),
    "code": re.compile(f"{_OWNER}(?:exit|return) ?code"),
}
# The first that fits decides. An interrupted trial says nothing about its settings, so its failure is never reused.
_WORDS = {
    "ok": "^(?:no|without|0) (?:errors?|failures?)$",
    "interrupted": "killed|cancell?ed|cancell?ing|aborted|interrupted|preempted|node fail|boot fail|revoked|deadline|"
    "lost|abandoned|incomplete|unfinished|partial|dnf|deleted|not (?:yet )?(?:finish|complete|done)\\w*",
    "failed": r"fail\w*|\w*error|errors|errored|err|\w*exception|crash\w*|oom|out of me\w*|time ?out|timed out|"
    "diverged|segfault|invalid|broken|died|dead|unsuccessful|bad|nok|not (?:ok|success\\w*)",
    "pruned": "pruned|^stopped$",
    "rejected": "rejected|infeasible|skipped",
    "running": "running|pending|scheduled|queued|waiting|paused|suspended|requeued|submitted|started|starting|"
    "in progress|completing|configuring|preempting|todo|not run",
    # Ray calls a trial that ran to its end terminated.
    "finished": "ok|finished|completed?|done|success|successful|succeeded|"
    "pass(?:ed)?|terminated|converged|early stop\\w*",
}
_PATTERNS = {kind: re.compile(rf"\b(?:{pattern})\b") for kind, pattern in _WORDS.items()}
_NO_ERROR = re.compile("|none|null|nil|nan|no|false|ok|success|no errors?")
_MEASURES_OF_ERROR = re.compile("r?mse|mae|mape|l[12]|abs|absolute|rel|relative|squared|huber|raise|ignore")
_BARE_FAILURES = ("fail", "failed", "failure", "error", "errored")
# In a flat table, these tell of the trial too, unless they may tell of a task that an agent or a model was set.
_VERDICT = re.compile(
    f"{_OWNER}(?:is |was )?(?:ok|success|successful|succeeded|passed|finished|completed|outcome|result)"
)
_TASK_REWARD = re.compile(r"\b(?:rewards?|rew|returns?|score|success|correct|pass|solved|resolved|win)\b")
_TASK_COLUMN = re.compile("(?:episode|task|question|prompt|problem|instance|example)(?: (?:id|idx|index|name|length))?")
_GROUP = re.compile(r"(?:last |final )?(?:results?|outcome|output|info|meta|metadata|run|job|trial|status|summary)")
_ANSWERS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}


class Outcome(NamedTuple):
    """`columns` are those that told of it. One that is not `final` is never served, even where failures are reused."""

    status: str = "ok"
    error: str | None = None
    final: bool = True
    columns: Collection[str] = ()


_UNTOLD = Outcome()


@lru_cache(4096)
def _role(name: object) -> str | None:
    spaced = words(name) if isinstance(name, str) else ""
    return next((role for role, pattern in _COLUMNS.items() if pattern.fullmatch(spaced)), None)


@lru_cache(256)
def _kind(cell: str) -> str | None:
    spaced = words(cell[:200])
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(spaced)), None)


def outcome(row: Mapping[str, Any], ignored: Collection[str | None] = ()) -> Outcome:
    """A value that is not understood tells nothing: a `state` may be Texas, and an `error` may be 0.03."""
    return _judged([(name, role, row[name]) for name in row if (role := _role(name)) and name not in ignored])


def _judged(told: list[tuple[str, str, Any]]) -> Outcome:
    """`told` has each column's name, role and value."""
    if not told:
        return _UNTOLD
    columns, kinds, messages, causes = [], [], [], []
    for name, role, value in told:
        if role == "status" and isinstance(value, str) and (kind := _kind(value)):
            kinds.append(kind)
            causes += [value] if kind in ("failed", "interrupted") and words(value) not in _BARE_FAILURES else []
        elif role == "status" and isinstance(value, bool) and words(name).endswith("status"):
            kinds.append("ok" if value else "failed")
        elif role in ("error", "flag") and (isinstance(value, bool) or (role == "flag" and value in (0, 1))):
            kinds += ["failed"] * bool(value)
        elif role == "error" and isinstance(value, dict | str) and not _is_measure(value):
            messages += [_message(value)] if _is_error(value) else []
        elif role == "code" and (code := re.fullmatch(r"(-?\d+)(?:\.0|:(\d+))?", str(value))):
            if (code[1] + (code[2] or "")).strip("0"):
                kinds.append("failed")
                causes.append(f"exit code {value}")
        elif value is not None and value == value:  # pandas writes NaN for no value.
            continue
        columns.append(name)
    # An error alone is a failure, but beside a status that says the trial finished it is only a remark.
    kind = next((one for one in kinds if one not in ("ok", "finished")), "failed" if messages and not kinds else "ok")
    error = next(iter(messages + causes), None) if kind != "ok" else None
    return Outcome("failed" if kind == "interrupted" else kind, error, kind not in ("interrupted", "running"), columns)


class TableStatuses:
    """The outcomes of a flat table's rows, given the `first` of them. A column that is `named` tells of none."""

    def __init__(self, first: Sequence[Mapping[str, Any]], reward: str, named: Collection[str]) -> None:
        self._named, self._reward_group = named, _split(reward)[0]
        self._role_of = lru_cache(4096)(self._find_role)
        self._first = [cell for row in first for cell in self._cells(row) if _is_filled(cell[2])]
        self._of_tasks = bool(_TASK_REWARD.search(words(reward))) or any(
            _TASK_COLUMN.fullmatch(words(name)) for name in {str(name) for row in first for name in row}
        )
        # A success of 0.35 is a rate, so one of 0 in that column is too.
        self._measures = {
            name for name, _, value in self._first if isinstance(value, int | float) and abs(value - 0.5) != 0.5
        }

    def outcome(self, row: Mapping[str, Any]) -> Outcome:
        told = []
        for name, role, value in self._cells(row):
            if role != "verdict":
                told.append((name, role, value))
            elif not self._of_tasks and (status := self._verdict(name, value)):
                told.append((name, "status", status))
        return _judged(told)

    def notes(self) -> Iterator[str]:
        """What counts as ok, though it may not be."""
        cells = {str(value) for name, role, value in self._first if role == "status" and self._is_unknown(name, value)}
        if len(cells) > 1 or not all(map(NUMBER.fullmatch, cells)):
            shown = ", ".join(printable(cell[:60].encode(errors="replace")) for cell in sorted(cells)[:5])
            yield f"rows with the status {shown} count as ok; write failed for those that are not"
        verdicts = {(name, self._verdict(name, value)) for name, role, value in self._first if role == "verdict"}
        doubtful = {name for name, status in verdicts if _kind(status or "ok") not in ("ok", "finished")}
        for name in sorted(doubtful) if self._of_tasks else ():
            yield f"the column {name!r} may tell of a task, so its rows count as ok; if they failed, name it status"

    def _is_unknown(self, name: str, value: Any) -> bool:
        is_plain = type(value) in (str, int, float) and words(name).endswith("status")
        return is_plain and not _kind(str(value))

    def _verdict(self, name: str, value: Any) -> str | None:
        """The value as the word of a status."""
        spaced = words(name)
        if name not in self._measures and not spaced.endswith(("outcome", "result")):
            answer = _ANSWERS.get(str(value).strip().lower())
            if answer is not None:
                return "ok" if answer else "unfinished" if spaced.endswith(("finished", "completed")) else "failed"
        return value if isinstance(value, str) and value.count(" ") < 4 and _kind(value) else None

    def _cells(self, row: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
        for name, value in row.items():
            role = self._role_of(name)
            if role:
                yield name, role, value
            if isinstance(value, dict) and role != "error" and name not in self._named:
                yield from self._cells({f"{name}.{key}": value[key] for key in value}) if _is_group(name) else ()

    def _find_role(self, name: str) -> str | None:
        if name in self._named or not isinstance(name, str):
            return None
        group, own = _split(name)
        own = own if group == self._reward_group or _is_group(group) else name
        return _role(name) or _role(own) or ("verdict" if _VERDICT.fullmatch(words(own)) else None)


def _split(name: str) -> tuple[str, str]:
    """A nested key's mapping, and its own name."""
    group, _, own = name.replace("/", ".").rpartition(".")
    return group, own


@lru_cache(4096)
def _is_group(name: object) -> bool:
    """Whether a mapping of this name describes the trial as a whole."""
    return _GROUP.fullmatch(words(str(name))) is not None


def _is_filled(value: Any) -> bool:
    return value.strip() not in MISSING if isinstance(value, str) else value is not None and value == value


def _is_measure(value: object) -> bool:
    if isinstance(value, dict):
        return bool(value) and all(isinstance(one, int | float) for one in value.values())
    cell = str(value).strip()
    is_amount = NUMBER.match(cell.removeprefix("tensor(")) and len(cell.split()) < 4 and _kind(cell) is None
    return bool(is_amount or _MEASURES_OF_ERROR.fullmatch(cell.lower()))


def _is_error(value: dict[str, Any] | str) -> bool:
    if isinstance(value, dict):
        return any(value.values())
    return value.strip() not in MISSING and not _NO_ERROR.fullmatch(words(value[:100]))


def _message(value: dict[str, Any] | str) -> str:
    return value if isinstance(value, str) else ": ".join(str(one) for one in value.values() if one)


def stored_error(error: str) -> str:
    """An error as the log may hold it."""
    return credentials.mask_text(printable(error.encode(errors="backslashreplace")))
