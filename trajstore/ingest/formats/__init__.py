"""One module per outside format, each recognised by content."""

from __future__ import annotations

from collections.abc import Callable

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.atif import trajectory as atif
from trajstore.ingest.formats.cloudai import trajectory_csv, trajectory_jsonl
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.formats.teams import reset_observation, state_dump, step_log
from trajstore.text.lines import printable

_RECOGNISERS: list[Callable[[list[bytes]], Parser | None]] = [
    trajectory_csv.recognise,
    step_log.recognise,
    trajectory_jsonl.recognise,
]
DOCUMENTS = [atif.FORMAT, state_dump.FORMAT, reset_observation.FORMAT]
# Line formats that are looked for under any name, each with a cheap test of a file's first bytes. Documents all are.
FOUND_IN_FOLDERS = [(step_log.resembles, step_log.recognise)]


def recognise(head: list[bytes], name: str) -> Parser:
    """The parser for a file that begins with these lines, at least one of which is not blank."""
    for attempt in _RECOGNISERS:
        parser = attempt(head)
        if parser is not None:
            return parser
    if name == "trajectory.jsonl":
        return trajectory_jsonl.PARSER  # Nothing in the head is readable, but each line should get its own error.
    number, first = next((number, line) for number, line in enumerate(head, 1) if line.strip())
    raise InvalidValueError(
        f"line {number}: expected the CSV header step,action,reward,observation or a JSON object with those keys, "
        f"or a step log or state dump; found {printable(first[:80])!r}"
    )
