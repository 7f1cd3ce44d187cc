"""CloudAI's trajectory files, under their usual names or any other."""

from __future__ import annotations

import copy

from trajstore.errors import InvalidValueError
from trajstore.ingest import sources
from trajstore.ingest.formats import flat_table
from trajstore.ingest.formats.cloudai import trajectory_csv, trajectory_jsonl
from trajstore.ingest.formats.cloudai.annotate import FolderSidecars
from trajstore.ingest.formats.dumps.chats import Chats
from trajstore.ingest.formats.protocol import File, Format, OnError, Parser, Run
from trajstore.ingest.formats.teams import step_log
from trajstore.text import lines as text

_USUAL_HEADER = b"step,action,reward,observation"
_NOT_JOINED = "the sidecar files beside it are not read; for that, name it trajectory.csv or trajectory.jsonl"


def recognise(head: list[bytes]) -> Parser | None:
    return trajectory_csv.recognise(head) or trajectory_jsonl.recognise(head)


def _is_unwritten(file: File) -> bool:
    """Whether the file is empty, or its only line may still grow into the usual header."""
    is_cut = len(file.head) == 1 and _USUAL_HEADER[:-1].startswith(file.head[0]) and b"\n" not in file.start
    return is_cut or not any(map(bytes.strip, file.head))


class Trajectory(Format):
    """A trajectory.csv or trajectory.jsonl. The files beside it are its sidecars."""

    name = "cloudai"
    suffixes = ()
    priority = 5
    job_folders = (r"_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d/[^/]+/\d+/\d+/",)  # <run>/<case>/<iteration>/<step>/

    def runs(self, file: File) -> list[Run] | None:
        if not file.source.in_iteration_folder:
            return None
        if _is_unwritten(file):
            return []
        if parser := trajectory_csv.recognise(file.head):
            return file.run(parser)
        if runs := step_log.StepLog().runs(file):
            return runs
        if not trajectory_jsonl.recognise(file.head) and (runs := Chats().runs(file)):
            return runs
        # If nothing in the head of a trajectory.jsonl is readable, each line still gets its own error.
        if file.path.name == "trajectory.jsonl" or trajectory_jsonl.recognise(file.head):
            return file.run(trajectory_jsonl.PARSER)
        raise InvalidValueError(flat_table.unknown_format(file.head))

    def sidecars(self, source: sources.Source, on_error: OnError) -> FolderSidecars | None:
        return FolderSidecars(source, on_error) if source.in_iteration_folder else None


class RenamedTrajectory(Format):
    name = "cloudai"
    priority = 90

    def runs(self, file: File) -> list[Run] | None:
        if _is_unwritten(file):
            return []
        names_other_reward = file.options.reward not in (None, "reward")
        parser = recognise(file.head)
        if parser is None or (names_other_reward and flat_table.recognise(file.head, file.options)):
            return None
        if any((file.path.parent / name).exists() for name in (*sources.ENV_FILES, "1/test-run.toml")):
            parser = copy.copy(parser)
            parser.note = "; ".join(filter(None, (parser.note, _NOT_JOINED)))
        return file.run(parser)

    def is_found_in_folder(self, file: File) -> bool:
        """It must have a CloudAI row. Beside a file of the usual name it is taken for a copy, and left out."""
        named, start = sources.is_trajectory(file.path.name), file.start.lower()
        if not (named or (b"action" in start and b"reward" in start)):
            return False
        if any(file.path.with_name(usual).exists() for usual in sources.TRAJECTORY_FILES):
            return False
        head = file.head[: text.HEAD_LINES]
        parser = None if named else recognise(head)
        return named or (parser is not None and any(line.strip() and not parser.parse([line]).bad for line in head))


FORMATS = [Trajectory(), RenamedTrajectory()]
