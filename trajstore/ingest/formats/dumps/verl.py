"""What verl writes to `trainer.rollout_data_dir` and `trainer.validation_data_dir`: a file N.jsonl for step N."""

from __future__ import annotations

import re

from trajstore.ingest.formats.dumps import turns
from trajstore.ingest.formats.dumps.common import StepFileParser, first_rows, is_wanted_as_table
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared.rollout_rows import Rollout, Row, reward_of, text_of
from trajstore.ingest.formats.shared.trial_rows import whole_number, wrong

_KEYS = {"input", "output", "score", "step"}
_UID = re.compile(r"(.+)_\d+_\d+")  # The prompt's id, the sample's number and the output's.


class Verl(Format):
    name = "verl"
    suffixes = (".jsonl", ".json", ".ndjson")
    priority = 95  # Just before flat tables, so it takes no file from another format.

    def runs(self, file: File) -> list[Run] | None:
        """Tables of other origins have such columns too, so it also takes verl's name for the file, or its `gts`."""
        parser = _VerlParser(file.path)
        wanted = _KEYS if parser.shares_run else _KEYS | {"gts"}
        is_dump = any(wanted <= row.keys() and type(row["input"]) is str for row in first_rows(file, "input"))
        return [parser.run(file.source)] if is_dump and not is_wanted_as_table(file) else None


class _VerlParser(StepFileParser):
    format = "verl"
    file_name = re.compile(r"([0-9]+)\.jsonl(?:\.gz)?")

    def rollout(self, row: Row, text: str | None) -> Rollout:
        prompt = text_of(row, "input")
        messages, has_turns = turns.chat(prompt, text_of(row, "output"))
        if "score" not in row:
            raise wrong("score", "a number", None)
        item = {
            "messages": messages,
            "reward": reward_of(row["score"], "score"),
            "step": whole_number(row.get("step"), "step"),
            "extra_info": {name: row[name] for name in row if name not in _KEYS or (name == "input" and has_turns)},
        }
        # Prompts that differ only in their images have the same text. Only a validation's rows have `reward`.
        uid = _UID.fullmatch(str(row.get("uid")))
        return Rollout(item, [prompt, row.get("gts"), uid and uid[1], "reward" in row])
