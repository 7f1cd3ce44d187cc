"""Following a growing file decodes what was added, and gives what reading it afresh gives."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import HEADER, column, row, snapshot, write
from tracker_files import TIME_S, event_file, field, mlflow_run, restart, scalar, summary, tensor

from trajstore import Store
from trajstore.errors import InvalidValueError
from trajstore.ingest import loader, sources
from trajstore.ingest.formats import File, tensorboard
from trajstore.ingest.formats.mlflow import history
from trajstore.ingest.formats.optuna import journal, optuna_trials, storage
from trajstore.ingest.formats.registry import runs_in
from trajstore.ingest.formats.shared import memory, sqlite_changes
from trajstore.ingest.formats.shared.memory import Memory
from trajstore.ingest.formats.shared.sqlite_changes import FollowedTable
from trajstore.ingest.summary import IngestSummary

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


@pytest.fixture
def optuna():
    module = pytest.importorskip("optuna")
    module.logging.set_verbosity(module.logging.ERROR)
    return module


@pytest.fixture
def calls(monkeypatch):
    """`calls(owner, name)` is a list that gains an item whenever that function is called."""

    def count(owner, name):
        found, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: found.append(1) or original(*arguments))
        return found

    return count


def reading(path, kept=None):
    try:
        runs = runs_in(File(sources.identify(Path(path).absolute()), kept))
    except InvalidValueError as error:
        return str(error)
    found = []
    for source, parser in runs:
        with source.open() as pieces:
            text = b"".join(pieces)
        rows = parser.parse([line for line in text.splitlines() if line])
        found.append((source.run, text, rows.facts, parser.note, parser.tags, parser.objectives))
    return found


def versions(content, chance):
    """The file grows by random pieces, and now and then is cut back or has a byte changed."""
    for _ in range(4):
        data, size = bytearray(content), 0
        while size < len(data):
            size += chance.randrange(1, len(data) // 8)
            end = data.find(b"\n", size) + chance.randrange(2)
            yield bytes(data[: chance.choice([size, max(end, size)])])
            if chance.random() < 0.15:
                data[chance.randrange(min(size, len(data)))] ^= chance.choice([1, 64])
            if chance.random() < 0.1:
                size //= 2


def journal_of(optuna, path):
    return optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))


def objective(trial):
    trial.report(0.5, 1)
    return trial.suggest_float("x", 0, 1) + trial.suggest_int("n", 1, 9)


def test_a_journal_reads_the_same_however_it_came_to_be(optuna):
    backend = journal_of(optuna, "whole.log")
    for name in "aba":
        study = optuna.create_study(study_name=name, storage=backend)
        slow = study.ask()
        study.optimize(objective, 3)
        study.set_metric_names(["loss"])
        study.set_user_attr("gpus", 8)
        study.tell(slow, objective(slow))
        study.ask()
        optuna.delete_study(study_name=name, storage=backend)
    kept = Memory()
    for content in versions(Path("whole.log").read_bytes(), random.Random(0)):
        assert reading(write("j.log", content), kept) == reading("j.log")


def test_events_read_the_same_however_they_came_to_be():
    half = tensor(1, field(4, b"\0\0\0\x3f"), plugin=b"text")
    records = [*(scalar(step, step / 7) for step in range(20)), summary(20, words=half), restart(15)]
    records += [scalar(step, 0.5) for step in range(15, 30)]
    kept, chance = Memory(), random.Random(0)
    for content in versions(event_file(records), chance):
        first = write("run/events.out.tfevents.1", content)
        later = write("run/events.out.tfevents.2", event_file([restart(5)] * (chance.random() < 0.2)))
        tensorboard._survey_of_version.cache_clear()  # It cannot tell writes within one tick of the clock apart.
        assert [reading(first, kept), reading(later, kept)] == [reading(first), reading(later)]


def test_only_new_events_are_decoded_unless_the_memory_is_too_small(calls, monkeypatch):
    path = write("run/events.out.tfevents.1", event_file(scalar(step, 0.5) for step in range(100)))
    kept, decoded = Memory(), calls(tensorboard._Scalars, "read")

    def cost(step):
        decoded.clear()
        ((_, text, *_),) = reading(write(path, scalar(step, 0.5), "a"), kept)
        assert text.count(b"loss") == step + 1
        return len(decoded)

    assert [cost(100), cost(101)] == [202, 2]
    monkeypatch.setattr(tensorboard, "LIMIT_BYTES", 1000)
    assert cost(102) == 104


def test_only_changed_trials_of_a_storage_are_loaded(optuna, calls):
    study = optuna.create_study(study_name="s", storage="sqlite:///s.db")
    study.add_trials([optuna.trial.create_trial(value=value) for value in range(25)])
    slow, kept, loaded = study.ask(), Memory(), calls(storage, "_plain")

    def cost():
        loaded.clear()
        followed, count = reading("s.db", kept), len(loaded)
        assert followed == reading("s.db")
        return count

    assert [cost(), cost()] == [26, 0]
    study.tell(slow, objective(slow))
    study.set_metric_names(["loss"])
    study.enqueue_trial({"x": 0.5})
    assert cost() == 2
    with closing(sqlite3.connect("s.db")) as database, database:
        database.execute("UPDATE trial_values SET value = -1 WHERE trial_id = 3")
        database.execute("DELETE FROM trials WHERE trial_id = 4")
    assert cost() == 1
    Path("s.db").unlink()
    optuna.create_study(study_name="s", storage="sqlite:///s.db").optimize(objective, 1)
    assert cost() == 1


def test_only_new_values_of_an_mlflow_run_are_written(calls, monkeypatch):
    monkeypatch.setattr(history, "_PIECE_POINTS", 2)
    kept, written = Memory(), calls(history, "point_line")
    for metrics, cost in [
        ({"loss": [0.0, "nan", 2, 3]}, 4),
        ({"loss": [0.0, "nan", 2, 3, 4]}, 1),
        ({"accuracy": f"{TIME_S * 1000 + 4} 0.5 4\n"}, 2),  # It goes before the last loss.
        ({"loss": [-0.0, "nan", 2, 3, 4]}, 6),
        ({"loss": [7]}, 2),
    ]:
        path = mlflow_run(Path("mlruns/1"), "a", metrics, status=1)
        written.clear()
        followed = reading(path, kept)
        assert (len(written), followed) == (cost, reading(path))
    Path("mlruns/1/a/metrics/accuracy").unlink()
    assert reading(path, kept) == reading(path)


def test_an_mlflow_run_reads_the_same_however_it_came_to_be(monkeypatch):
    monkeypatch.setattr(history, "_PIECE_POINTS", 3)
    kept, chance = Memory(), random.Random(0)
    texts = ["".join(f"{n + chance.randrange(5)} {n / 3} {n // 2}\n" for n in range(40)).encode() for _ in range(2)]
    for contents in zip(*(versions(text, chance) for text in texts), strict=False):
        path = mlflow_run(Path("mlruns/1"), "a", {}, status=chance.choice([1, 1, 3]))
        for name, content in zip(("loss", "accuracy"), contents, strict=True):
            write(f"mlruns/1/a/metrics/{name}", content)
        assert reading(path, kept) == reading(path)


def test_only_new_values_of_an_mlflow_database_are_written(calls):
    kept, written = Memory(), calls(history, "point_line")
    with closing(sqlite3.connect("mlflow.db", isolation_level=None)) as database:
        database.executescript("""
            CREATE TABLE experiments AS SELECT 1 AS experiment_id, 'sweep' AS name, 'active' AS lifecycle_stage;
            CREATE TABLE runs AS SELECT 'a' AS run_uuid, 1 AS experiment_id, 1 AS status, 'active' AS lifecycle_stage;
            CREATE TABLE params (run_uuid, key, value);
            CREATE TABLE tags (run_uuid, key, value);
            CREATE TABLE metrics (run_uuid, key, step, timestamp, value, is_nan);
        """)
        for change, cost in [
            ("INSERT INTO metrics VALUES ('a', 'loss', 0, 1, 0.5, 0), ('a', 'loss', 1, 2, 0, 1)", 2),
            ("INSERT INTO metrics VALUES ('a', 'loss', 2, 3, 0.25, 0)", 1),
            ("UPDATE runs SET status = 3", 0),
            ("UPDATE metrics SET value = 0.75 WHERE step = 0", 3),
            ("DELETE FROM metrics WHERE step = 2", 2),
        ]:
            database.execute(change)
            written.clear()
            followed = reading("mlflow.db", kept)
            assert (len(written), followed) == (cost, reading("mlflow.db"))


@pytest.mark.parametrize("journal_mode", ["off", "wal"])
def test_every_change_to_a_sqlite_table_is_found(journal_mode):
    """The pages are small, so the tree has three levels and some rows go on in overflow pages."""
    table, known, chance, fetched = FollowedTable("t", "rowid, *"), {}, random.Random(0), []

    def look():
        fetched.clear()
        with sqlite_changes.snapshot(Path("t.db").absolute()) as now:
            now.database.set_trace_callback(fetched.append)
            known.update(table.new_rows(now))
        for digest in table.lost:
            del known[digest]
        assert sorted(known.values()) == database.execute("SELECT rowid, * FROM t ORDER BY 1").fetchall()
        return sum("FROM t " in query for query in fetched)

    with closing(sqlite3.connect("t.db", isolation_level=None)) as database:
        database.executescript(f"PRAGMA page_size = 512; PRAGMA journal_mode = {journal_mode}; PRAGMA synchronous = 0")
        database.execute("CREATE TABLE t (x)")
        look()
        database.executemany("INSERT INTO t VALUES (?)", [[f"{n:050}"] for n in range(1000)])
        look()
        database.execute("INSERT INTO t VALUES ('new')")
        assert look() == 1
        changes = [
            "INSERT OR REPLACE INTO t (rowid, x) VALUES ({n} - 500, '{n}'), (({n} - 500) << 52, '{n}')",
            "UPDATE t SET x = printf('%.2000c', 'a') WHERE rowid % 300 = {n} % 300",
            "UPDATE t SET x = printf('%.1990c%010d', 'a', {n}) WHERE length(x) = 2000",
            "UPDATE t SET x = printf('%050d', {n} + 1) WHERE rowid = {n}",
            "DELETE FROM t WHERE rowid BETWEEN {n} AND {n} + 20",
            "VACUUM",
        ]
        for change in [*chance.choices(changes, k=60), "ALTER TABLE t ADD y DEFAULT 1", "DELETE FROM t"]:
            database.execute(change.format(n=chance.randrange(1000)))
            look()


def test_what_was_kept_longest_ago_makes_room(monkeypatch):
    monkeypatch.setattr(memory, "LIMIT_BYTES", 250_000)
    kept = Memory()
    for key, size in [("a", 100_000), ("b", 100_000), ("a", 100_000), ("c", 100_000), ("huge", 300_000)]:
        kept.keep(key, key, size)
    assert [kept.take(str, key) for key in ("a", "b", "c", "huge", "a")] == ["a", None, "c", None, None]


def follow(watching, path, **options):
    source = sources.identify(Path(path).absolute())
    watching.expect([source], only=True)
    loaded = watching.load(source, IngestSummary(), **options)
    watching.flush()
    return loaded


def test_a_study_with_running_trials_costs_what_it_adds_and_ends_as_one_ingest(optuna, calls):
    study = optuna.create_study(study_name="s", storage=journal_of(optuna, "j.log"))
    study.optimize(objective, 50)
    running = [study.ask(), study.ask()]
    applied, parsed = calls(journal._Replay, "apply"), calls(optuna_trials, "trial")
    with Store("store") as store, closing(loader.Loader(store._engine, hold_tail=True)) as watching:
        assert follow(watching, "j.log").new_rows == {"s": 52}
        for trial, lines in zip(reversed(running), (2, 1), strict=True):
            size = Path("j.log").stat().st_size
            study.tell(trial, objective(trial))
            del applied[:], parsed[:]
            follow(watching, "j.log")
            assert (len(applied), len(parsed)) == (Path("j.log").read_bytes()[size:].count(b"\n"), lines)
        with Store("once") as once:
            once.ingest("j.log")
            views = ["(SELECT * EXCLUDE trial_id FROM trials)"]  # A trial keeps the id that it got while it ran.
            assert snapshot(store, views) == snapshot(once, views)


@pytest.mark.slow
def test_a_journal_that_is_cut_and_rewritten_ends_as_if_ingested_each_time(optuna):
    study, chance = optuna.create_study(study_name="s", storage=journal_of(optuna, "whole.log")), random.Random(1)
    running = [study.ask() for _ in range(3)]
    for _ in range(12):
        trial = running.pop(chance.randrange(3))
        study.tell(trial, objective(trial))
        running.append(study.ask())
    views = ["trials", "best_trials", "sources", "bad_lines"]
    with (
        Store("store") as store,
        Store("plain") as plain,
        closing(loader.Loader(store._engine, hold_tail=True)) as watching,
    ):
        for content in list(versions(Path("whole.log").read_bytes(), chance))[:20]:
            follow(watching, write("j.log", content))
            with closing(loader.Loader(plain._engine)) as afresh:
                follow(afresh, "j.log")
        assert snapshot(store, views) == snapshot(plain, views)


@pytest.mark.parametrize("view", ["trials", "rollouts"])
def test_a_long_file_is_loaded_in_turns(view, monkeypatch):
    monkeypatch.setattr(loader, "_WORK_FACTOR", 0)
    chat = '{"messages": [{"role": "user", "content": "%s"}], "reward": 1}\n' % ("word " * 100)
    name, text, count = ("a/chats.jsonl", chat * 200, 200)
    if view == "trials":
        name, text, count = "a/trajectory.csv", HEADER + "".join(map(row, range(1, 4001))), 4000
    with Store("store") as store, closing(loader.Loader(store._engine, hold_tail=True)) as watching:
        turns = [follow(watching, write(name, text), pause_after_s=0)]
        while turns[-1].paused:
            turns.append(follow(watching, name, pause_after_s=0))
        counts = [turn.new_rows.total() for turn in turns]
        assert max(counts) < sum(counts) == count
        assert column(store, f"SELECT count(*) FROM {view}") == [count]
