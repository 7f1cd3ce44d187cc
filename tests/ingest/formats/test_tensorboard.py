"""TensorBoard's event files."""

import gzip
import struct
import tracemalloc
from datetime import datetime

import pytest
from helpers import column, write
from tracker_files import event, event_file, field, restart, rows_of, runs_of, scalar, simple, summary, tensor

from trajstore import Store

NAME = "events.out.tfevents.1710000000.host.1.0"


def read(tmp_path, content, name=NAME):
    [run] = runs_of(write(tmp_path / name, content))
    rows, bad = rows_of(run)
    return [(row["step"], row["observation"]) for row in rows], bad, run.parser.note


@pytest.mark.parametrize(
    ("value", "number"),
    [
        (simple(0), 0),
        (simple(0.1), 0.10000000149011612),
        (simple(float("-inf")), float("-inf")),
        (tensor(1, field(4, struct.pack("<f", 1.5))), 1.5),
        (tensor(1, field(5, struct.pack("<f", 1.5))), 1.5),
        (tensor(1, b""), 0),
        (tensor(2, field(6, struct.pack("<d", 0.1))), 0.1),
        (tensor(3, field(7, -7)), -7),
        (tensor(4, field(4, b"\xff")), 255),
        (tensor(6, field(4, b"\xff")), -1),
        (tensor(9, field(10, -(2**40))), -(2**40)),
        (tensor(10, field(11, 1)), 1),
        (tensor(14, field(13, 0x3FC0)), 1.5),
        (tensor(14, field(4, b"\xc0\x3f")), 1.5),
        (tensor(19, field(13, 0x3E00)), 1.5),
        (tensor(23, field(17, 2**63)), 2**63),
    ],
)
def test_scalars_of_every_type(tmp_path, value, number):
    assert read(tmp_path, event_file([summary(3, x=value)])) == ([(3, {"x": number})], [], None)


def test_other_values_are_named_in_one_note(tmp_path):
    one, two = field(5, struct.pack("<f", 1)), field(2, field(2, field(1, 2))) + field(5, struct.pack("<2f", 1, 2))
    records = [
        summary(0, a=field(4, b"png"), b=field(5, b"\1"), c=tensor(1, one, b"hparams"), x=tensor(1, one)),
        summary(1, c=tensor(1, one, None), d=tensor(1, two, None), x=tensor(1, one, None)),
    ]
    note = "only its scalars are read, and not its histograms, hparams, images, tensors"
    assert read(tmp_path, event_file(records)) == ([(0, {"x": 1}), (1, {"x": 1})], [], note)


def test_images_are_not_kept_in_memory(tmp_path):
    read(tmp_path, event_file([]))
    path = write(tmp_path / NAME, event_file(summary(n, a=field(4, bytes(200_000)), x=simple(n)) for n in range(100)))
    tracemalloc.start()
    rows, _ = rows_of(*runs_of(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(rows), peak < 3_000_000) == (100, True)


def test_damage_anywhere_in_a_record_costs_only_that_record(tmp_path):
    start, record = event_file([scalar(1, 1)]), scalar(2, 2)
    flipped = [record[:at] + bytes([record[at] ^ 64]) + record[at + 1 :] for at in range(len(record))]
    for index, damaged in enumerate([*flipped, record[:-9], bytes(300_000)]):
        points, bad, _ = read(tmp_path / str(index), start + damaged + scalar(3, 3))
        assert points == [(1, {"loss": 1}), (3, {"loss": 3})]
        assert bad == [(3, f"the record at byte {len(start)} is damaged: its checksum is wrong")]
    assert read(tmp_path, start + event(2, b"\xff"))[1] == [(3, "the record is not a TensorBoard event")]


def test_a_torn_last_record_waits(tmp_path):
    for size in range(1, len(scalar(2, 2))):
        points, bad, note = read(tmp_path, event_file([scalar(1, 1), scalar(2, 2)[:size]]))
        assert (points, bad, "unfinished" in note) == ([(1, {"loss": 1})], [], True)


def test_a_packed_or_renamed_file(tmp_path):
    content = event_file([scalar(1, 1)])
    assert read(tmp_path, gzip.compress(content), f"{NAME}.gz")[0] == read(tmp_path, content, "x.bin")[0] != []


def test_runs_experiments_and_resumed_trainings(tmp_path):
    logs = tmp_path / "logs"
    folders = [f"{setting}/seed{seed}/PPO_1" for setting in ("good", "bad") for seed in (0, 1)]
    for folder in [*folders, *(f"both/seed{seed}/{name}_1" for name in ("PPO", "A2C") for seed in (0, 1))]:
        write(logs / folder / NAME, event_file([scalar(1, 1)]))
    for run in ("purged", "appended"):
        write(logs / run / NAME, event_file(scalar(step, step) for step in range(4)))
    with Store(tmp_path / "store") as store:
        store.ingest(logs)
        later = NAME.replace("171", "172")
        write(logs / "purged" / later, event_file([restart(2), scalar(2, 12)]))
        write(logs / "appended" / later, event_file([scalar(2, 12)]))
        store.ingest(logs)
        points = "SELECT value FROM curves WHERE run = ? ORDER BY step, value"
        assert column(store, points, ["purged"]) == [0, 1, 12]
        assert column(store, points, ["appended"]) == [0, 1, 2, 12, 3]
        assert dict(store.sql("SELECT experiment, runs FROM experiments WHERE kind = 'curve'").fetchall()) == {
            "good": 2,
            "bad": 2,
            "PPO_1": 2,
            "A2C_1": 2,
            "purged": 1,
            "appended": 1,
        }
        assert column(store, "SELECT time FROM curves WHERE step = 3") == [datetime(2024, 3, 9, 16, 0, 3)]
