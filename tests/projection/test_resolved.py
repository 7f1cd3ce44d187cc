"""The resolved tables equal the plain SQL rules, and a rebuild, in whatever order and portions the events arrive."""

import contextlib
import json
import os
import shutil
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
from cloudai_trees import Sweep
from helpers import HEADER, row, snapshot, write
from step_files import LOG, ROLES, dump

from trajstore import Store, TrajstoreError
from trajstore.engine import Engine
from trajstore.events import BatchMarked, GroupMoved, LinesRead, Rows
from trajstore.ingest.resume.chains import NO_CURSOR
from trajstore.log.position import Position
from trajstore.log.reader import LogReader
from trajstore.projection import migrations
from trajstore.projection.resolve.trials import TrialTable
from trajstore.record.retraction import retract
from trajstore.record.rollouts import rollout_items

SEEDS = range(int(os.environ.get("TRAJSTORE_RESOLVED_SEEDS", "1")))
VIEWS = ("trials", "best_trials", "runs", "cache", "sources", "bad_lines", "episodes", "steps", "rollouts")
VIEWS += ("experiments", "curves")
EXPERIMENTS = "SELECT run_id, nullif(experiment, run) AS experiment FROM internal.resolved_runs"
RULES = {
    "records": (" WHERE trial IS NOT NULL", f"trial_rules LEFT JOIN ({EXPERIMENTS}) USING (run_id)"),
    "resolved_runs": ("", "with_experiments('internal.run_rules')"),
    "env_steps": ("", "step_rules"),
    "resolved_episodes": ("", "placed('internal.episode_rules')"),
    "rollout_writes": (" WHERE state IS NOT NULL", "rollout_rules"),
}
VALUES = [1, 2, 0.5, "auto", True, None, [1], 2**53 + 1]


class History:
    """Random things that users do, each of which may change stored trials."""

    def __init__(self, store, random):
        self.store, self.random = store, random
        self.sweeps = [Sweep("results"), Sweep("other", nodes=2)]
        self.step = 0

    def action(self):
        return {self.random.choice(["x", "X", "y"]): self.random.choice(VALUES)}

    def record(self):
        name = self.random.choice(["a", "mirrored"])
        run = self.store.trajectory(name, "shared", iteration_dir="results/mirror" if name == "mirrored" else None)
        action = self.action()
        hit = run.find(action)
        run.append(action=action, reward=hit.reward if hit else self.random.random(), observation=[1.0])

    def grow_sweep(self):
        self.random.choice(self.sweeps).add({"x": self.random.randint(1, 3)}, self.random.random())

    def deliver_sidecars_late(self):
        sweep = self.sweeps[0].add({"x": self.step}, 0.5)
        folder = max((path for path in sweep.trajectory.parent.iterdir() if path.is_dir()), key=lambda p: int(p.name))
        folder.rename("away")
        self.ingest()
        Path("away").rename(folder)

    def tear_a_line(self):
        path, line = Path("results/plain/trajectory.csv"), row(self.step, **self.action())
        write(path, HEADER * (not path.exists()) + line[: -self.random.randint(1, 6)], "a")
        self.ingest()
        write(path, path.read_text().rpartition("\n")[0] + "\n" + line)

    def overwrite(self):
        write("results/plain/trajectory.csv", HEADER + row(1) + row(self.step, **self.action()))

    def add_the_preferred_file(self):
        record = {
            "step": self.step,
            "action": self.action(),
            "reward": 1,
            "observation": {"m": self.random.choice(VALUES)},
        }
        write("results/plain/trajectory.jsonl", json.dumps(record) + "\n", "a")

    def tell_a_trial_again(self):
        rows = [f"{n},{n},{self.step},{self.random.choice(['RUNNING', 'COMPLETE'])}\n" for n in range(self.step % 4)]
        write("results/study.csv", "number,value,params_lr,state\n" + "".join(rows))

    def continue_a_training(self):
        result = {"training_iteration": self.step, "done": True, "score": 1, "config": {"lr": 0.1}}
        write("results/ray/result.json", json.dumps(result) + "\n", "a")

    def play(self):
        calls = LOG[: self.random.randint(1, len(LOG))]
        write("results/episode.jsonl", "".join(calls))
        write("results/episode.state.json", dump(LOG[: self.random.randint(1, len(LOG))]))
        write(
            "results/monitor.csv", "r,l,t\n" * (not Path("results/monitor.csv").exists()) + f"{self.step},5,1.0\n", "a"
        )
        self.store.ingest("results", roles=self.random.choice([None, ROLES]))

    def record_episodes(self):
        episodes = [self.store.episode("played", 0, roles=self.random.choice([None, ROLES])) for _ in range(2)]
        for episode in [*episodes, episodes[0]]:
            episode.step(action={"action_type": "look"}, agent="scout", reward=self.step)
            self.store.flush()

    def serve_rollouts(self):
        item = {
            "uid": str(self.random.randint(1, 3)),
            "instance_id": 1,
            "reward": self.step,
            "messages": [],
            "extra_info": {},
        }
        written = rollout_items.written(json.dumps(item), "buffer", self.step)
        facts = {"time_ns": self.step, "run_id": "buffer", "batch": str(self.step)}
        moved = GroupMoved(state="unacknowledged", keys=written.key, **facts)
        marked = BatchMarked(mark=self.random.choice(["acknowledged", "requeued"]), **facts)
        for event in [rollout_items.opening("buffer", "buffer", 1), written, moved, marked][
            : self.random.randint(2, 4)
        ]:
            self.store._engine.writer.append([event])

    def configure(self):
        self.store.ingest("results", "other", system=self.random.choice(["one", "two"]), direction="minimize")

    def withdraw(self):
        found = self.store.sql("SELECT run_id, step FROM trials ORDER BY ALL").fetchall()
        for run_id, step in self.random.sample(found, min(len(found), 2)):
            options = {"undo": self.random.random() < 0.3, "cache_only": self.random.random() < 0.3}
            with contextlib.suppress(TrajstoreError):  # It may not be retracted yet, or be so already.
                retract(self.store._engine, run_id, self.random.choice([step, step, None]), None, None, **options)

    def log_and_tag(self):
        self.store.log(self.random.choice(["a", "ppo/seed0", "ppo/seed1"]), {"loss": self.step}, step=self.step)
        self.store.log("buffer", {"loss": self.step}, step=self.step)  # It joins the rollouts, once there are any.
        self.store.trajectory(f"search-seed{self.step % 2}").append(action=self.action(), reward=1.0, observation=[])
        run_id = self.random.choice(self.store.sql("SELECT run_id FROM runs ORDER BY ALL").fetchall())[0]
        self.store.tag(run_id, experiment=self.random.choice(["a", "joined", None]), driver=self.step)

    def ingest(self):
        self.store.ingest(path for path in ("results", "other") if Path(path).exists())

    def happen(self):
        acts = [self.record] * 4 + [self.grow_sweep, self.deliver_sidecars_late, self.tear_a_line, self.overwrite]
        acts += [self.add_the_preferred_file, self.tell_a_trial_again, self.continue_a_training, self.play]
        acts += [self.configure, self.withdraw, self.withdraw, self.tell_a_trial_again, self.continue_a_training]
        acts += [self.play, self.record_episodes, self.record_episodes] + [self.serve_rollouts, self.log_and_tag] * 3
        for sweep in self.sweeps:
            sweep.add({"x": 1}, 0.5)
        for act in self.random.sample(acts, len(acts)):
            self.step += 1
            act()
            self.ingest()
        assert_follows_the_rules(self.store)


def assert_follows_the_rules(store, tables=RULES):
    for table in tables:
        stored, rule = RULES[table]
        selected = f"SELECT {', '.join(migrations.tables()[table])} FROM internal."
        found, expected = (sorted(map(repr, store.sql(selected + rows).fetchall())) for rows in (table + stored, rule))
        assert found == expected, table


def assert_typed_values_are_the_json_ones(store):
    for action, params in store.sql("SELECT action, to_json(params) FROM trials").fetchall():
        typed = [value for value in json.loads(params).values() if value is not None]
        assert typed == [value for value in json.loads(action).values() if value is not None]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_order_of_events_gives_the_rows_of_the_rules(store, seed, monkeypatch):
    random = Random(seed)
    monkeypatch.setattr("trajstore.projection.draft.MAX_ROWS", random.choice([25, 1000]))
    History(store, random).happen()
    store.close()
    expected = snapshot(store, VIEWS)
    assert len(expected["trials"]) > 5
    assert_typed_values_are_the_json_ones(store)

    shutil.copytree(store.path / "log", "rebuilt/log")
    with Store("rebuilt") as rebuilt:
        assert snapshot(rebuilt, VIEWS) == expected

    # A merge can bring the frames in any order.
    frames = list(LogReader(store.path / "log", Position()).frames())
    random.shuffle(frames)
    with closing(Engine(Path("shuffled"))) as shuffled:
        for number, frame in enumerate(frames):
            write(f"shuffled/log/{number:05d}.seg", frame.to_bytes())
            if number == len(frames) // 2:
                assert_follows_the_rules(shuffled)
            elif random.random() < 0.25:
                shuffled.projection.publish()
        assert_follows_the_rules(shuffled)
        assert snapshot(shuffled, VIEWS) == expected
        shuffled.projection.merge_slots()
        assert snapshot(shuffled, VIEWS) == expected


def test_episodes_that_are_summed_up_in_turns_equal_the_rules(store, monkeypatch):
    """A long projection sums up as it goes. The first episode lasts through all turns."""
    monkeypatch.setattr("trajstore.projection.feed._BATCH_EVENTS", 1)
    monkeypatch.setattr("trajstore.projection.resolve.episodes._STEPS_AT_ONCE", 1)
    long = store.episode("played", 0)
    for number in range(3):
        store.episode("played", 0).step(action=0, reward=number, terminated=True)
        long.step(action=0, reward=10)
        store.flush()
    assert store.sql("SELECT position, steps FROM episodes ORDER BY 1").fetchall() == [(0, 3), (1, 1), (2, 1), (3, 1)]
    assert_follows_the_rules(store)


def random_line(random, source, generation, ordinal, *, reading=1, tail=None):
    """A line that may share its key, its step or its action with others of its file. The source decides how often."""
    numbered = random.random() < (0, 0.5, 1)[source % 3]
    facts = {"key": str(random.randrange((2, 8, 40)[source // 3 % 3])), "numbered": numbered, "final": True}
    facts["status"] = random.choice(["ok", "running", "running"])
    action = random.choice([0, 2]) if random.random() < 0.15 else 1
    rows = Rows(
        step=[int(facts["key"]) if random.random() < source % 2 * 0.9 else random.choice([None, *range(20)])],
        reward=[1.0],
        action=b'{"x":%d}\n' % action,
        action_digest=bytes([action + 1]) * 16,
        facts=json.dumps(facts).encode() + b"\n",
    )
    return LinesRead(
        **dict.fromkeys(("run_id", "run", "path", "format"), str(source)),
        **dict.fromkeys(("time_ns", "generation", "root"), generation),
        traits="one-trial over-time",
        source=source,
        ordinal=ordinal,
        position=ordinal,
        lines=[ordinal + 1],
        chains=bytes([source, generation, ordinal, len(tail or b""), 0, 0, 0, 0]),
        rows=Rows(step=[None], reward=[None], bad={0: ("bad", "")}, facts=b"\n") if random.random() < 0.15 else rows,
        tail=tail,
        reading=reading,
        cursor=NO_CURSOR,
    )


def random_file(random, source):
    """The lines of three versions, some of them read before they were finished, and a few out of order."""
    lines = []
    for generation in (1, 2, 3):
        first = random.randrange(4)
        for ordinal in range(first, first + random.randint(1, 8)):
            tails = [tail for tail in (b"a", b"ab") if random.random() < 0.15] + [None] * (random.random() < 0.9)
            lines += [random_line(random, source, generation, ordinal, tail=tail) for tail in tails]
    for _ in range(2 * bool(lines)):
        lines.append(lines.pop(random.randrange(len(lines))))
    return lines


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
def test_resolving_only_the_rivals_of_new_lines_gives_the_rows_of_the_rules(store, seed, monkeypatch):
    random = Random(seed)
    monkeypatch.setattr("trajstore.projection.resolve.rivals._ROUNDS", 1 if seed == 3 else 100)
    files = [random_file(random, source) for source in range(1, 250 if seed else 73)]
    cuts = [[0, len(file) - random.randint(3, 6), len(file) - 2, len(file) - 1, len(file)] for file in files]
    portions = [
        [line for file, cut in zip(files, cuts, strict=True) for line in file[cut[turn] : cut[turn + 1]]]
        for turn in range(4)
    ]
    if seed:  # Some lines are read again by a corrected parser.
        again = (file[-1] for file in files if file[-1].tail is None)
        portions.append([random_line(random, one.source, one.generation, one.ordinal, reading=2) for one in again])
    for portion in portions:
        store._engine.writer.append(portion)
        assert_follows_the_rules(store, ["records"])


@pytest.mark.slow
def test_a_grown_file_has_only_its_last_lines_resolved_again(store, monkeypatch):
    def results(steps):
        records = ({"training_iteration": step, "done": False, "score": 1, "config": {"lr": 0.1}} for step in steps)
        store.ingest(write("ray/result.json", "".join(json.dumps(record) + "\n" for record in records), "a"))
        return store.sql("SELECT step FROM internal.records WHERE interim IS NULL").fetchall()

    def count_and_resolve(trials, sources, rivals, context):
        lines = trials._draft.everywhere("records", "source, chain, contested")
        counts.extend(trials._rules.rows(f"SELECT count_if({rivals}), count_if({context}) FROM {lines}"))
        resolve(trials, sources, rivals, context)

    counts, resolve = [], TrialTable.resolve_rivals
    assert results(range(100)) == [(99,)]
    monkeypatch.setattr(TrialTable, "resolve_rivals", count_and_resolve)
    assert results([100]) == [(100,)]
    ((resolved, seen),) = counts
    assert resolved == 2
    assert seen <= 5
