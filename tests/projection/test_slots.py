"""The tables are derived: whatever happens to them, queries give what the log holds."""

import ctypes
import errno
import os
import pty
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from helpers import HEADER, cli, column, row, slot_files, write

from trajstore import Store
from trajstore.engine import Engine
from trajstore.errors import StorageError
from trajstore.events import RunConfigured
from trajstore.log.disk import Disk
from trajstore.projection import projection
from trajstore.projection.lock import locked
from trajstore.projection.migrations import KINDS

STEPS = list(range(1, 13))
EVERY_VALUE = "SELECT step FROM internal.lines l WHERE hash(l) <> 0 ORDER BY step"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A store with twelve trials in several slots."""
    folder = tmp_path_factory.mktemp("slots")
    path = write(folder / "sweep/trajectory.csv", HEADER)
    with pytest.MonkeyPatch.context() as patch, Store(folder / "store") as store:
        patch.setattr("trajstore.projection.draft.MAX_ROWS", 4)
        for first in (1, 5, 9):
            store.ingest(write(path, "".join(map(row, range(first, first + 4))), "a"))
    return folder / "store"


@pytest.fixture
def root(template, tmp_path):
    return shutil.copytree(template, tmp_path / ".trajstore", symlinks=True)


def steps(root, query="SELECT step FROM trials ORDER BY step"):
    with Store(root) as store:
        return column(store, query)


def append_event(root, name="late"):
    with closing(Engine(root)) as engine:
        engine.writer.append([RunConfigured(time_ns=1, run_id=name)])


def damage_values(path):
    """Flip a byte in the block that holds the rewards, leaving the slot's own description readable."""
    with duckdb.connect(path, read_only=True) as connection:
        ((block,),) = connection.sql(
            "SELECT max(block_id) FROM pragma_storage_info('records') WHERE column_name = 'action'"
        ).fetchall()
    data = bytearray(path.read_bytes())
    data[3 * 4096 + block * 16_384 + 100] ^= 1
    path.write_bytes(data)


def test_a_publish_leaves_alone_the_slots_that_it_does_not_change(root):
    before = slot_files(root, "trials")
    assert len(before) == 3
    append_event(root)
    assert steps(root) == STEPS
    assert slot_files(root, "trials") == before


def test_a_copy_that_followed_the_links_works(template):
    root = shutil.copytree(template, Path(".trajstore"))
    append_event(root)
    assert cli("shell", "-csv", "-c", "SELECT count(*) AS n FROM trials").stdout.split() == ["n", "12"]


def test_replaced_versions_are_kept_for_a_while_and_then_removed(root, monkeypatch):
    replaced = slot_files(root, "events")[-1]
    append_event(root)
    assert steps(root) == STEPS
    assert replaced.exists()
    monkeypatch.setattr("trajstore.projection.versions.GRACE_S", 0)
    assert steps(root) == STEPS
    in_use = {path for kind in KINDS for path in slot_files(root, kind)}
    assert {path for path in root.rglob("*.slot") if not path.parent.is_symlink()} == in_use


def test_compact_merges_small_slots(root):
    cli("compact")
    assert [len(slot_files(root, kind)) for kind in ("events", "trials")] == [1, 1]
    assert steps(root, "SELECT params.x FROM trials ORDER BY step") == STEPS


def emptying(name):
    return lambda path: (path.parents[2] / "shell/current" / name).write_bytes(b"")


@pytest.mark.parametrize(
    "harm",
    [
        pytest.param(Path.unlink, id="missing"),
        pytest.param(lambda path: shutil.rmtree(path.parents[2]), id="all missing"),
        pytest.param(lambda path: path.write_bytes(b""), id="empty"),
        pytest.param(lambda path: path.write_bytes(b"garbage" * 9999), id="garbage"),
        pytest.param(lambda path: os.truncate(path, path.stat().st_size // 2), id="cut"),
        pytest.param(damage_values, id="flipped"),
        pytest.param(lambda path: (path.unlink(), duckdb.connect(path).close()), id="another database"),
        pytest.param(emptying("trials.json"), id="empty query of trials"),
        pytest.param(emptying("queries.json"), id="empty other queries"),
    ],
)
@pytest.mark.many_cases
def test_a_harmed_slot_heals_from_the_log(root, harm):
    harm(slot_files(root, "trials")[1])
    assert steps(root, EVERY_VALUE) == STEPS
    assert len(slot_files(root, "trials")) == 1


@pytest.mark.slow
def test_verify_repairs_a_slot_with_a_flipped_byte(root):
    damage_values(slot_files(root, "trials")[1])
    assert "is damaged" in cli("verify").stderr
    assert "is damaged" not in cli("verify").stderr
    assert steps(root) == STEPS


def test_the_slots_of_another_store_are_not_believed(root):
    with Store("other") as other:
        other.ingest(write("theirs/trajectory.csv", HEADER + row(99)))
    shutil.rmtree(root / "tables")
    shutil.copytree("other/tables", root / "tables", symlinks=True)
    assert steps(root) == STEPS


def test_projectors_without_a_common_lock_double_nothing(root):
    class Overtaken(Disk):
        def sync_path(self, path):
            if path.suffix == ".slot" and not rivals:
                rivals.append(projection.Projector(engine.layout, root / "tables", Disk(), root / "another.lock"))
                append_event(root, "later")
                rivals[0].refresh(0)
                rivals[0].close()
            super().sync_path(path)

    rivals = []
    append_event(root)
    with closing(Engine(root, Overtaken())) as engine:
        assert engine.rows("SELECT run_id FROM internal.configurations ORDER BY 1") == [("late",), ("later",)]
    assert rivals


def test_frames_are_synced_before_they_are_published_and_a_failure_publishes_none(root):
    class Failing(Disk):
        def sync_path(self, path):
            if path.suffix == ".seg":
                raise OSError(errno.EIO, "Input/output error")

    with closing(Engine(root, Failing())) as engine:
        published = engine.projection.published_position()
        append_event(root)
        with pytest.raises(StorageError, match="Input/output error"):
            engine.projection.publish()
        assert published.lacks(engine.projection.position()) == []
        assert engine.projection.published_position().offsets == published.offsets


def test_a_stuck_lock_stops_no_query(root, monkeypatch):
    monkeypatch.setattr(projection, "_READER_WAIT_S", 0)
    append_event(root)
    with locked(root / "projector.lock", 0), closing(Engine(root)) as engine:
        assert engine.rows("SELECT run_id, (SELECT count(*) FROM trials) FROM internal.configurations") == [
            ("late", 12)
        ]
        with pytest.raises(StorageError, match=f"process {os.getpid()} on"):
            engine.projection.publish(0)


def obey_permissions():
    """Root ignores file modes until it gives up CAP_DAC_OVERRIDE."""
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)  # PR_CAPBSET_DROP


def test_a_read_only_store_is_queried_up_to_the_end_of_its_log(root):
    append_event(root)
    paths = [root, *root.rglob("*")]
    before = slot_files(root, "events")
    for path in paths:
        path.chmod(0o555)
    query = "SELECT run_id, (SELECT count(*) FROM trials) AS trials FROM internal.configurations"
    try:
        done = cli("sql", query, "--format", "csv", preexec_fn=obey_permissions)
        # This copy's store.duckdb still leads to the original's tables.
        refused = cli("shell", "-c", "from trials", status=1, preexec_fn=obey_permissions)
    finally:
        for path in paths:
            path.chmod(0o755)
    assert done.stdout.split() == ["run_id,trials", "late,12"]
    assert "Permission denied" in refused.stderr
    assert slot_files(root, "events") == before


@pytest.mark.slow
def test_steady_publishing_keeps_the_slots_few(store, monkeypatch):
    monkeypatch.setattr("trajstore.projection.draft._BULK_BYTES", 1)
    monkeypatch.setattr("trajstore.projection.draft._SLOTS_PER_DOUBLING", 1)
    run = store.trajectory("a")
    for step in STEPS:
        run.append(action={"x": step}, reward=1.0, observation=[])
        assert column(store, "SELECT count(*) FROM trials") == [step]
    assert len(slot_files(store.path, "trials")) <= 4


def test_a_terminal_shows_a_bar_while_the_tables_are_made(root):
    shutil.rmtree(root / "tables")
    program = "from trajstore.cli import main, progress; progress._QUIET_S = -1; main()"
    terminal, its_end = pty.openpty()
    done = subprocess.run([sys.executable, "-c", program, "runs"], stdout=subprocess.PIPE, stderr=its_end, timeout=60)
    assert b"sweep" in done.stdout
    assert b"Making the tables" in os.read(terminal, 1 << 16)
