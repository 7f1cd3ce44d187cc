"""Files as Excel, Windows and editors leave them give the trials of the clean file."""

import csv
import gzip
import io
import json

import pytest
from helpers import HEADER, cli, column, row, write
from step_files import call

from trajstore.errors import InvalidValueError
from trajstore.ingest import encodings, text

TRIALS = [
    {"step": step, "action": {"site": "café, µs", "on": True, "n": step}, "reward": step + 0.5, "observation": [1.5]}
    for step in (1, 2, 3)
]
NAMES = list(TRIALS[0])
JSONL = "".join(json.dumps(trial, ensure_ascii=False) + "\n" for trial in TRIALS)


def table(names=NAMES, delimiter=",", cell=str):
    file = io.StringIO()
    rows = [[cell(trial[name]) for name in names] for trial in TRIALS]
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows([names, *rows])
    return file.getvalue()


def saved_forms(content):
    lines = content.splitlines()
    return {
        "clean": content,
        **{name: content.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
        "crlf": content.replace("\n", "\r\n"),
        "cr": content.replace("\n", "\r"),
        "mixed": "".join(line + end for line, end in zip(lines, ["\n", "\r", "\r\n", "\n"], strict=False)),
        "mixed-cr-first": "".join(line + end for line, end in zip(lines, ["\r", "\n", "\r\n", "\r"], strict=False)),
        "blank": "\n" + content.replace("\n", "\n\n"),
        "gzip": gzip.compress(content.encode("utf-16")),
    }


def test_every_form_gives_the_same_trials(store):
    header, *lines = table().splitlines(keepends=True)
    forms = {
        **{f"csv-{name}.txt": content for name, content in saved_forms(table()).items()},
        **{f"jsonl {name}": content for name, content in saved_forms(JSONL).items()},
        **{f"array-{n}.csv": json.dumps(TRIALS, indent=n) for n in (None, 0, 4)},
        "array-windows": json.dumps(TRIALS, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode("cp1252"),
        "semicolons": table(delimiter=";", cell=lambda x: str(x).replace(".", ",") if type(x) is float else str(x)),
        "tabs": table(delimiter="\t"),
        "order": table(NAMES[::-1]),
        "json-cells": table(cell=json.dumps),
        "header": " Step , ACTION,Reward ,Observation\n" + "".join(lines),
        "index": "," + header + "".join(f"{index},{line}" for index, line in enumerate(lines)),
        "title": "Résumé,,,\n,,,\n".encode("cp1252") + table().encode("cp1252"),
        "repeated": "".join(header + line for line in lines),
    }
    store.ingest(*(write(name, content) for name, content in forms.items()))
    found = dict(
        store.sql(
            "SELECT run, list((step, reward, identity, observation) ORDER BY position) FROM trials GROUP BY run"
        ).fetchall()
    )
    assert len(found["csv-clean"]) == 3
    assert found == {name.split(".")[0]: found["csv-clean"] for name in forms}
    assert column(store, "SELECT reason FROM bad_lines") == []


def test_step_logs_and_manifests_are_read_the_same_way(store):
    calls = [json.loads(call(number, number, action="café")) for number in (1, 2)]
    lines = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in calls)
    forms = saved_forms(lines) | {"array": json.dumps(calls, indent=1)}
    store.ingest(*(write(f"{name}.jsonl", content) for name, content in forms.items()))
    assert column(store, "SELECT action ->> 'action_type' FROM steps") == ["café"] * 2 * len(forms)
    manifest = "[agent]\nname = café\n"
    for name in ("utf-16", "cp1252"):
        assert text.read_document(write("agentos.ini", manifest.replace("\n", "\r").encode(name))) == manifest


@pytest.mark.parametrize("line", [b"caf\xc3", b"caf\xc3'", b"\xe2\x82'", b"\xc3\xa9 \xe9 ", b"a\xffb", b"a\x81"])
def test_damaged_utf8_is_not_taken_for_windows_1252(line):
    with pytest.raises(InvalidValueError, match="not UTF-8"):
        encodings.decode(line)


def test_reading_as_windows_1252_is_told_once_for_a_file(store):
    write("utf8.csv", HEADER + row(1, x="é"))
    write("windows.csv", HEADER + row(1))
    told = []
    for step in (2, 4):
        write("windows.csv", (row(step, x="café") + row(step + 1, x="thé")).encode("cp1252"), "a")
        told += store.ingest("utf8.csv", "windows.csv").warnings
    assert [("windows.csv" in path, "Windows-1252" in text, "café" in text) for path, text in told] == [(True,) * 3]


def test_a_utf8_file_stays_utf8_however_it_arrived(store):
    first, rest = (HEADER + row(1, x="é")).encode(), row(2, x="é").encode().replace(b"\xc3", b"") + row(3).encode()
    store.ingest(write("whole.csv", first + rest), write("grown.csv", first))
    store.ingest(write("grown.csv", rest, "a"))
    assert column(store, "SELECT step FROM trials ORDER BY run, position") == [1, 3, 1, 3]
    assert column(store, "SELECT line FROM bad_lines WHERE reason LIKE '%not UTF-8%' AND text LIKE '2,%'") == [3, 3]


def test_a_bad_element_of_an_array_costs_no_other(store):
    edits = {"quote": ('"n": 2', '"n: 2'), "open": ('"n": 2', '"n": [2'), "close": ("2.5", "2.5}")}
    files = [
        write(f"{name}-{indent}.json", json.dumps(TRIALS, indent=indent).replace(*edit))
        for name, edit in edits.items()
        for indent in (None, 2)
        if indent or name != "open"
    ]
    store.ingest(*files)
    assert column(store, "SELECT list(step ORDER BY position) FROM trials GROUP BY run") == [[1, 3]] * len(files)
    assert column(store, "SELECT line FROM bad_lines WHERE path LIKE '%-2.json'") == [14] * 3


def test_a_growing_array_adds_each_element_once(store):
    whole = json.dumps(TRIALS, indent=2)
    for content in (json.dumps(TRIALS[:1], indent=2), whole[:260], whole, whole[:300]):
        store.ingest(write("a.json", content))
    assert store.sql("SELECT attempt, step FROM trials ORDER BY position").fetchall() == [(1, 1), (1, 2), (1, 3)]
    assert column(store, "SELECT reason FROM bad_lines") == []


def test_standard_input_is_named_by_its_bytes(store):
    for content in (HEADER + row(1), HEADER + row(1), HEADER + row(1) + row(2)):
        cli("ingest", "-", input=content)
    assert column(store, "SELECT count(*) FROM trials GROUP BY run_id ORDER BY 1") == [1, 2]
    assert all(path.startswith("<stdin>/stdin-") for path in column(store, "SELECT path FROM sources"))
