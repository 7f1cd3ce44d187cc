"""Seeded fuzzers of our own parsers. Each checks one random case.

For a long run: `python tests/support/fuzzing.py SECONDS`.
"""

import json
import random as randomness
import re
import sys
import tempfile
import time
from pathlib import Path

from cloudai_trees import csv_line
from parser_checks import CSV, JSONL, PIECES, assert_paths_agree, garbled

from trajstore.components.references import parse_reference
from trajstore.errors import InvalidValueError
from trajstore.log import frames
from trajstore.log.segment import read_segment
from trajstore.text import cells, json_array, literals

SCALARS = [None, True, False, 0, -7, 2**70, 0.5, -0.0, 1e-7, float("nan"), float("-inf"), "a", "nan", "x, (y)"]


def tree(random, depth=0):
    kind = random.randrange(7 if depth < 3 else 4)
    if kind < 4:
        return random.choice(SCALARS if kind else PIECES)
    items = [tree(random, depth + 1) for _ in range(random.randrange(4))]
    return items if kind == 4 else tuple(items) if kind == 5 else {random.choice(["a", "b", *PIECES]): x for x in items}


def record(random, step=1):
    return {"step": step, "action": {"a": tree(random)}, "reward": 0.5, "observation": [tree(random)], "env_params": {}}


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except InvalidValueError:
        return None


def repr_cells(random):
    text = garbled(random.choice([repr, json.dumps])(tree(random)), random)
    quick = outcome(literals.parse_literal, text)
    assert "\\" in text or quick == outcome(literals._parse_tokens, text), text


def bulk_rows(random):
    trial = record(random)
    for parser, line in [(CSV, csv_line(*trial.values(), end="")), (JSONL, json.dumps(trial))]:
        assert_paths_agree(parser, [text.encode() for text in (line, garbled(line, random), garbled(line, random))])


def csv_cells(random):
    line, delimiter = "".join(random.choices('"""",,;\t a1\0\r', k=random.randrange(12))), random.choice(",;\t")
    assert outcome(cells.split_cells, line, delimiter) == outcome(cells._split_exactly, line, delimiter), line
    number = "".join(random.choices("0019.e-+", k=random.randint(1, 6)))
    unpadded = re.sub(r"^([-+]?)0+(?=[0-9]+$)", r"\1", number)  # A column of numbers may pad them with zeros.
    assert outcome(cells.parse_number, number, ",") == outcome(literals._parse_tokens, unpadded), number


def array_lines(data, size):
    pieces = (data[at : at + size] for at in range(40, len(data), size))
    return b"".join(json_array.as_lines(data[:40], pieces))


def json_arrays(random):
    trials = [record(random, step) for step in range(6)]
    text = json.dumps(trials, indent=random.choice([None, 0, 2, "\t"]))
    whole = array_lines(text.encode(), random.randint(1, 99))
    assert [json.dumps(json.loads(line)) for line in whole.split(b"\n") if line] == list(map(json.dumps, trials))
    damaged = (text[:40] + garbled(text[40:], random)).encode()
    assert array_lines(damaged, random.randint(1, 99)) == array_lines(damaged, len(damaged)), damaged


def log_frames(random):
    written = [frames.encode([random.randbytes(random.randrange(60))], b"w" * 16, number) for number in range(4)]
    hit = random.randrange(4)
    damaged = bytearray(written[hit])
    for _ in range(random.randint(1, 3)):
        at, noise = random.randrange(len(damaged)), random.choice([random.randbytes(1), frames.MAGIC, bytes(8)])
        damaged[at : at + len(noise)] = noise[: len(damaged) - at]
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join([*written[:hit], damaged, *written[hit + 1 :]]))
        file.flush()
        read = [item.to_bytes() if isinstance(item, frames.Frame) else None for item in read_segment(Path(file.name))]
    assert read == [None if index == hit and frame != damaged else frame for index, frame in enumerate(written)]


def references(random):
    text = "".join(random.choices(["pkg", "==", "1.0", "#", "#A", "~", "b", "é", "\n", " ", ".", "="], k=5))
    if outcome(parse_reference, text):
        reference = parse_reference(text)
        assert reference.name + (f"~{reference.alias}" if reference.alias else "") == text


FUZZERS = [repr_cells, bulk_rows, csv_cells, json_arrays, log_frames, references]

if __name__ == "__main__":
    for fuzzer in FUZZERS:
        if fuzzer.__name__ in sys.argv[2:] or not sys.argv[2:]:
            source, cases, end = randomness.Random(1), 0, time.process_time() + float(sys.argv[1])
            while time.process_time() < end:
                fuzzer(source)
                cases += 1
            print(f"{fuzzer.__name__}: {cases:,} cases", flush=True)
