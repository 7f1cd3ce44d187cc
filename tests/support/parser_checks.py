"""Comparing the bulk decoders of CloudAI's rows with the exact parsers."""

from collections import Counter

from trajstore.ingest.formats.cloudai import trajectory_csv, trajectory_jsonl
from trajstore.ingest.formats.shared.trial_rows import build_rows
from trajstore.projection.resolve.fields import _kinds

CSV = trajectory_csv.recognise([b"step,action,reward,observation,env_params"])
JSONL = trajectory_jsonl.PARSER
PIECES = [*"'\",[]{}():\\ \t\r\0-+.e01é", "True", "None", "null", "true", "nan", "np.int64(4)", "np.True_", "1e999"]
PIECES += ["np.float64(0.5)", "np.float32(1e+20)", "-0", "\\ud800", '""', "99999999999999999999", "NaN", "inf"]


def assert_paths_agree(parser, lines):
    """Returns the bulk decoder's rows. It starts with no shapes, since it stops learning once it has many."""
    trajectory_csv._bulk.cache_clear()
    trajectory_jsonl._BULK._by_shape.clear()
    bulk, exact = parser.parse(lines), build_rows(lines, [None] * len(lines), parser.fields)
    assert bulk.bad == exact.bad
    for index, line in enumerate(lines):
        if index not in bulk.bad:
            assert cells(bulk, index) == cells(exact, index), line
    if bulk.alike:
        kinds = [text and tuple(_kinds(f"={text}").items()) for text in bulk.action.decode().split("\n")]
        told = Counter(kinds[index] for index, count in bulk.alike.items() for _ in range(count))
        assert told == Counter(kind for kind in kinds if kind != "")
    return bulk


def cells(rows, index):
    texts = [text and text.split(b"\n")[index] for text in (rows.action, rows.observation, rows.env_params, rows.extra)]
    part = slice(16 * index, 16 * index + 16)
    digests = rows.action_digest[part], texts[2] and rows.env_digest[part]
    return rows.step[index], repr(rows.reward[index]), texts, digests, rows.exact.get(index)


def garbled(line, random):
    for _ in range(random.randint(1, 2)):
        at = random.randrange(len(line) + 1)
        piece = random.choice([*PIECES, "", line[random.randrange(len(line) + 1) :]])
        line = line[:at] + piece + line[at + random.choice([0, 0, 1, 1, 5]) :]
    return line
