"""Files as Excel, Windows and editors leave them give the trials of the clean file."""

import csv
import gzip
import io
import json
from pathlib import Path

import pytest
from cloudai_trees import Sweep
from helpers import HEADER, cli, column, row, write
from step_files import call

from trajstore.errors import InvalidValueError
from trajstore.text import encodings
from trajstore.text import lines as text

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
        "joined": "".join(f"\ufeffsep=,\nTitle\n{header}{line}\ufeff{header.upper()}" for line in lines),
        "joined-jsonl": b"".join(line.encode("utf-16") for line in JSONL.splitlines(keepends=True)),
        "joined-arrays": f"{json.dumps(TRIALS[:1])}{json.dumps(TRIALS[1:2])}\n\ufeff{json.dumps(TRIALS[2:])}",
        "cells-in-json": json.dumps([t | {"action": str(t["action"]), "observation": "[1.5]"} for t in TRIALS]),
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


@pytest.mark.parametrize("line", [b"\xe2\x82'", b"a\xffb", b"a\x81", b"a\xed\xb2\x98"])
def test_bytes_that_are_neither_utf8_nor_windows_1252_are_refused(line):
    with pytest.raises(InvalidValueError, match="--encoding"):
        encodings.decode(line)


@pytest.mark.parametrize("word", ["café", "SÃO", "5 €", "Größe", "“à”"])
def test_windows_1252_reads_like_utf8(word):
    assert encodings.decode(word.encode("cp1252")) == encodings.decode(word.encode()) == word


def test_each_ingest_names_the_first_new_line_that_it_read_as_windows_1252(store):
    write("utf8.csv", HEADER + row(1, x="é"))
    write("windows.csv", HEADER + row(1))
    told = []
    for step in (2, 4):
        write("windows.csv", (row(step, x="café") + row(step + 1, x="thé")).encode("cp1252"), "a")
        told += store.ingest("utf8.csv", "windows.csv").warnings
    assert all("windows.csv" in path and "Windows-1252" in text and "café" in text for path, text in told)
    assert [text.split(":")[0] for _, text in told] == ["line 3", "line 5"]
    assert store.ingest("utf8.csv", "windows.csv").warnings == []


def test_a_stray_byte_is_told_and_changes_no_other_line_however_the_file_arrived(store):
    first = (HEADER + row(1, x="é")).encode()
    rest = row(2, x="é").encode().replace(b"\xc3", b"") + row(3, x="é").encode()
    told = store.ingest(write("whole.csv", first + rest), write("grown.csv", first)).warnings
    told += store.ingest(write("grown.csv", rest, "a")).warnings
    assert [text.split(":")[0] for _, text in told] == ["line 3", "line 3"]
    assert column(store, "SELECT action ->> 'x' FROM trials ORDER BY run, position") == ["é", "©", "é"] * 2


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


@pytest.mark.slow
def test_standard_input_is_named_by_its_bytes(store):
    for content in (HEADER + row(1), HEADER + row(1), HEADER + row(1) + row(2)):
        cli("ingest", "-", input=content)
    assert column(store, "SELECT count(*) FROM trials GROUP BY run_id ORDER BY 1") == [1, 2]
    assert all(path.startswith("<stdin>/stdin-") for path in column(store, "SELECT path FROM sources"))


def test_rows_under_another_header_are_refused_however_they_arrive(store):
    first, other = "step,action.a,action.b,reward\n", "step,action.b,action.a,reward\n"
    parts = [first + "1,1,2,0.5\n", other + "2,4,3,0.5\n", "3,6,5,0.5\n", first[:9].upper(), first[9:] + "4,7,8,0.5\n"]
    for part in parts:
        store.ingest(write("grown.csv", part, "a"))
    store.ingest(write("whole.csv", "".join(parts)))
    assert column(store, "SELECT action FROM trials ORDER BY run, position") == ['{"a":1,"b":2}', '{"a":7,"b":8}'] * 2
    assert column(store, "SELECT line FROM bad_lines WHERE reason LIKE '%header of line 3%' ORDER BY 1") == [4, 4, 5, 5]


def test_flat_columns_keep_their_values(store):
    header = "step,action.lr,action.on,action.gpus,reward\n"
    summary = store.ingest(
        write("clean.csv", header + "1,0.5,True,all,1.5\n"),
        write("german.csv", header.replace(",", ";") + "1;0,5;TRUE;all;1,5\n"),
        write("padded.csv", (header + "1,0.5,True,all,1.5\n").replace(",", " , ")),
        write("text.csv", header.replace(",", "\t") + "1\t0.5\tTrue\t0,1\t1.5\n"),
        write("unknown.csv", header + "1,0.5,TRUE, all,1.5\n"),
    )
    assert column(store, "SELECT action FROM trials ORDER BY run") == [
        *['{"lr":0.5,"on":true,"gpus":"all"}'] * 3,
        '{"lr":0.5,"on":true,"gpus":"0,1"}',
        '{"lr":0.5,"on":"TRUE","gpus":" all"}',
    ]
    assert [(Path(path).name, "TRUE" in message) for path, message in summary.warnings] == [("unknown.csv", True)]


def sweep(case):
    return Sweep("results", case=case).add({"x": 1}, 1.0, env={"p": 0.5, "on": True, "f": 2.0, "size": "1G"})


def test_a_tree_keeps_its_sidecars_in_every_form(store):
    sweep("clean")
    header = "step,env_params.p,env_params.on,env_params.f,env_params.size\n"
    forms = {
        "excel": header + "1,0.5,TRUE,2,1G\n",
        "german": "sep=;\n" + header.replace(",", ";") + "1;0,5;TRUE;2;1G\n",
        "padded": (header + "1,0.5,True,2.0,1G\n").replace(",", ", "),
        "capitals": header.upper() + "1,0.5,True,2.0,1G\n",
        "joined": "step,env_params.f\n\ufeff" + header + "1,0.5,True,2.0,1G\n",
    }
    for case, content in forms.items():
        write(sweep(case).folder / "metadata.csv", content)
    for path in list(sweep("names").folder.glob("*.csv")):
        path.rename(path.with_name(path.name.upper()))
    for path in [path for path in sweep("packed").folder.rglob("*") if path.is_file()]:
        write(f"{path}.gz", gzip.compress(path.read_bytes()))
        path.unlink()
    summary = store.ingest("results")
    assert (summary.bad_lines, summary.warnings) == (0, [])
    found = store.sql("SELECT count(*), settled, env_params, identity, scope, elapsed_s FROM trials GROUP BY ALL")
    assert [values[:3] for values in found.fetchall()] == [(8, True, '{"p":0.5,"on":true,"f":2.0,"size":"1G"}')]


def test_a_respelled_sample_that_nothing_confirms_is_unsettled(store):
    write("trajectory.csv", HEADER + row(1) + row(2))
    write("metadata.csv", "step;env_params.p\n1;0,5\n2;8\n")
    store.ingest("trajectory.csv")
    found = store.sql("SELECT env_params, settled FROM trials ORDER BY step").fetchall()
    assert found == [('{"p":0.5}', False), ('{"p":8}', True)]


def test_a_renamed_file_is_found_in_a_folder_unless_it_is_a_copy(store):
    for name in ("a/My Sweep (2).CSV", "b/trajectory.csv", "b/trajectory - Copy.csv", "c/trajectory.txt"):
        write(f"in/{name}", table())
    write("in/a/sweep.json", json.dumps(TRIALS))
    write("in/a/rl.csv", "step,action,reward\n1,0,1.0\n")
    write("in/c/env.csv", "step,env\n")
    summary = store.ingest("in")
    assert column(store, "SELECT run FROM runs ORDER BY 1") == ["My Sweep (2)", "b", "sweep", "trajectory"]
    assert [(Path(path).name, "sidecar" in text) for path, text in summary.warnings] == [("trajectory.txt", True)]


@pytest.mark.slow
def test_saving_a_stored_file_again_adds_nothing_or_says_so(store):
    store.ingest(write("a.csv", table()))
    for name, content in saved_forms(table()).items():
        assert name == "cp1252" or store.ingest(write("a.csv", content)).new_rows == 0
    (warning,) = store.ingest(write("a.csv", table(delimiter=";"))).warnings
    assert warning.message.startswith("line 2: a stored trial in other text")
    assert store.ingest(write("a.csv", HEADER + row(1))).warnings == []


@pytest.mark.parametrize("size", [9, 10, 31])
def test_the_size_of_the_pieces_changes_no_line(monkeypatch, size):
    def lines(path):
        with text.open_text(path) as pieces:
            return [line for chunk in text.chunks(pieces) for line in chunk.lines]

    forms = [*saved_forms(table()).values(), ("😀" * 50).encode("utf-16")]
    forms += [json.dumps(TRIALS * 3, indent=indent) * 2 for indent in (None, 2)]
    files = [write(str(number), content) for number, content in enumerate(forms)]
    expected = list(map(lines, files))
    monkeypatch.setattr(text, "HEAD_BYTES", 70)
    monkeypatch.setattr(text, "CHUNK_BYTES", size)
    assert list(map(lines, files)) == expected


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "узел"), ("shift_jis", "表ノード"), ("utf-16-le", "узел")])
@pytest.mark.many_cases
def test_a_named_encoding_is_used_and_remembered(store, encoding, word):
    path = write("results/trajectory.csv", (HEADER + row(1, x=word)).encode(encoding))
    write("results/marked/trajectory.csv", (HEADER + row(1, x=word)).encode("utf-8-sig"))
    write("results/unmarked/trajectory.csv", HEADER + row(1, x=word))
    assert store.ingest("results", encoding=encoding).warnings == []
    write(path, row(2, x=word).encode(encoding), "a")
    assert store.ingest("results").new_rows == 1
    assert column(store, "SELECT action ->> 'x' FROM trials") == [word] * 4


@pytest.mark.parametrize(("saved", "named"), [("cp1252", "windows-1252"), ("cp1252", "latin-1"), ("utf-16", "utf-16")])
@pytest.mark.many_cases
def test_naming_the_encoding_of_a_stored_file_adds_nothing(store, saved, named):
    path = write("trajectory.csv", (HEADER + row(1, x="café")).encode(saved))
    store.ingest(path)
    assert store.ingest(path, encoding=named).new_rows == 0
    assert column(store, "SELECT action ->> 'x' FROM trials") == ["café"]


def test_a_byte_outside_the_named_encoding_costs_its_line_and_a_wrong_name_is_refused(store):
    write("trajectory.csv", (HEADER + row(1, x="a?") + row(2, x="я")).encode("cp1251").replace(b"?", b"\x98"))
    assert "line 2: a byte does not fit" in cli("ingest", "trajectory.csv", "--encoding", "cp1251").stderr
    assert column(store, "SELECT action ->> 'x' FROM trials") == ["я"]
    for name in ("klingon", "base64"):
        assert "expected a name such as" in cli("ingest", "trajectory.csv", "--encoding", name, status=1).stderr


@pytest.mark.parametrize("name", ["trajectory.csv", "table.csv"])
@pytest.mark.many_cases
def test_naming_the_encoding_afterwards_retracts_what_was_misread(store, name):
    words = ["a", "диск", "b", "я"]
    lines = [row(step, x=word) if name == "trajectory.csv" else f"{word},{step}\n" for step, word in enumerate(words)]
    path = write(name, "".join([HEADER if name == "trajectory.csv" else "x,reward\n", *lines]).encode("cp1251"))
    store.ingest(path, reward="reward")
    assert "now retracted" in str(store.ingest(path, encoding="cp1251").warnings)
    assert store.ingest(write(path, "\n", "a")).new_rows == 0
    assert column(store, "SELECT action ->> 'x' FROM trials WHERE NOT retracted ORDER BY reward") == words
