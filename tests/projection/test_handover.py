"""An ingest hands its frames to its own projector. The tables must be those that the log alone gives."""

import shutil

import pytest
from helpers import HEADER, row, snapshot, write

from trajstore import Store
from trajstore.ingest import batches
from trajstore.log.frames import Frame
from trajstore.projection import handover

VIEWS = ("trials", "bad_lines", "sources")


@pytest.mark.parametrize(("most_bytes", "are_some_decoded"), [(1 << 30, False), (150_000, True)])
@pytest.mark.slow
def test_handed_frames_give_the_rows_of_the_log(store, monkeypatch, most_bytes, are_some_decoded):
    decoded, decode = [], Frame.events
    monkeypatch.setattr(Frame, "events", lambda frame: decoded.append(frame.header.raw_size) or decode(frame))
    monkeypatch.setattr(batches, "_FRAME_BYTES", 50_000)
    monkeypatch.setattr(handover, "_MOST_BYTES", most_bytes)
    lines = [row(step) if step % 900 else "torn\n" for step in range(1, 6000)]
    write("results/a/trajectory.csv", HEADER + "".join(lines[:5000]) + lines[5000][:9])
    write("results/b/trajectory.csv", HEADER + "".join(lines[:3000]))
    store.ingest("results")
    write("results/a/trajectory.csv", HEADER + "".join(lines))
    write("results/b/trajectory.csv", HEADER + "".join(lines[:10] + lines[20:]))
    store.ingest("results")
    assert (max(decoded) > 50_000) is are_some_decoded

    shutil.copytree(store.path / "log", "rebuilt/log")
    with Store("rebuilt") as rebuilt:
        assert snapshot(store, VIEWS) == snapshot(rebuilt, VIEWS)
        assert len(snapshot(rebuilt, VIEWS)["trials"]) > 14_000
