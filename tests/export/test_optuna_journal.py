"""Real Optuna loads an exported journal, finds our best trial in it, and goes on from it."""

import json
import math

import pytest
from helpers import cli, write

from trajstore import Store
from trajstore.export.optuna_space import MOST_CHOICES, Space

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::optuna.exceptions.ExperimentalWarning")
optuna = pytest.importorskip("optuna")
optuna.logging.set_verbosity(optuna.logging.ERROR)

AWKWARD = [
    {"n": 1, "drop": 0, "opt": {"lr": 0.1, "name": "sgd"}, "layers": [8, 8], "mixed": True, "gap": math.nan},
    {"n": 2, "drop": 0.5, "opt": {"lr": 0.2, "name": "adam"}, "layers": [4], "mixed": 1, "gap": 1.5, "big": 2**60 + 1},
    {"n": 3, "drop": 0.5, "opt": {}, "layers": [], "mixed": "1", "gap": None},
]


def storage(path):
    return optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))


def objective(trial):
    rate = trial.suggest_float("lr", 1e-5, 1, log=True)
    trial.suggest_categorical("batch", [64, 16, 32, None])
    trial.suggest_int("depth", 2, 8, step=2)
    trial.set_user_attr("host", "a")
    return rate, trial.number


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A store, the folder with its export, what the command said, and the Optuna study that is in the store."""
    folder = tmp_path_factory.mktemp("journal")
    original = optuna.create_study(
        study_name="own", storage=storage(folder / "in.log"), directions=["minimize", "maximize"]
    )
    original.set_metric_names(["loss", "score"])
    original.set_user_attr("data", "mnist")
    original.optimize(objective, 2)
    original.ask()
    pruning = optuna.create_study(study_name="pruning", storage=storage(folder / "in.log"))
    trial = pruning.ask()
    trial.report(math.nan, 0)
    trial.report(0.5, 3)
    pruning.tell(trial, state=optuna.trial.TrialState.PRUNED)
    table = write(folder / "flat.csv", "x,kind,loss\n4,b,nan\n1,a,0.25\n2,b,0.25\n3,a,inf\n")
    with Store(folder / "store") as store:
        store.ingest(folder / "in.log")
        store.ingest(table, reward="loss")
        run = store.trajectory("awkward")
        for reward, action in enumerate(AWKWARD):
            run.append(action=action, reward=float(reward), observation={"watts": 300})
        run.append(action={"n": 4}, reward=9.0, status="failed", error="out of memory")
        run.append(action={"n": 5}, reward=9.0, status="rejected")
        run = store.trajectory("withdrawn")
        run.append(action={"n": 1}, reward=1.0, observation=[])
        store.tag("awkward", driver="570")
        store.log("training", {"loss": 0.5}, step=0)
        cli("retract", "withdrawn", "--reason", "broken", "--store", store.path)
        said = cli("export", "-o", folder / "out.journal", "--store", store.path).stderr
        yield store, folder, said, original


def load(exported, name):
    """From a copy, as a test may add trials."""
    path = write(f"{name}.log", (exported[1] / "out.journal").read_text())
    study = optuna.load_study(study_name=name, storage=storage(path))
    optuna.create_study(directions=study.directions).add_trials(study.trials)  # This validates them.
    return study


@pytest.mark.slow
def test_an_optuna_study_comes_back_as_it_was_and_goes_on(exported):
    study, original = load(exported, "own"), exported[3]
    for name in ("params", "distributions", "values", "user_attrs", "datetime_start", "datetime_complete"):
        assert [getattr(one, name) for one in study.trials[:2]] == [getattr(one, name) for one in original.trials[:2]]
    assert study.trials[2].state.name == "RUNNING"
    assert (study.directions, study.metric_names) == (original.directions, ["loss", "score"])
    assert study.user_attrs == {"data": "mnist"}
    study.optimize(objective, 1)
    [pruned] = load(exported, "pruning").trials
    assert (pruned.state.name, pruned.value, repr(pruned.intermediate_values)) == ("PRUNED", 0.5, "{0: nan, 3: 0.5}")


def test_a_table_gives_our_best_trial_and_the_calls_to_go_on_with(exported):
    study = load(exported, "flat")
    [(best,)] = exported[0].sql("SELECT action FROM best_trials WHERE run = 'flat'").fetchall()
    assert study.best_params == json.loads(best) == {"x": 1, "kind": "a"}
    assert [trial.state.name for trial in study.trials] == ["FAIL", "COMPLETE", "COMPLETE", "COMPLETE"]
    assert "suggest_int('x', 1, 4), suggest_categorical('kind', ['b', 'a'])" in exported[2]
    study.optimize(lambda trial: trial.suggest_int("x", 0, 9) + len(trial.suggest_categorical("kind", ["b", "a"])), 1)


def test_awkward_values_and_states(exported):
    study = load(exported, "awkward")
    assert (study.best_trial.number, study.user_attrs) == (2, {"driver": "570"})
    assert (study.trials[1].params["opt.lr"], study.trials[1].user_attrs) == (0.2, {"watts": 300})
    assert [repr(trial.params["mixed"]) for trial in study.trials[:3]] == ["True", "1", "'1'"]
    assert [trial.system_attrs["fail_reason"] for trial in study.trials[3:]] == ["out of memory", "rejected"]
    assert "rejected trials written as failed: 1" in exported[2]


def test_ingesting_the_export_gives_the_same_trials(exported):
    store, folder, *_ = exported
    query = """
        SELECT run, position, identity, direction, if(status = 'ok' AND NOT isnan(reward), reward, NULL)
        FROM trials JOIN runs USING (run_id, run) WHERE NOT trials.retracted ORDER BY ALL
    """
    with Store("again") as again:
        assert again.ingest(folder / "out.journal").bad_lines == 0
        assert again.sql(query).fetchall() == store.sql(query).fetchall()


@pytest.mark.parametrize(("run", "why"), [("withdrawn", "are retracted"), ("training", "hold only curves")])
def test_an_empty_export_says_why(exported, tmp_path, run, why):
    assert why in cli("export", run, "--format", "optuna", "-o", "x", "--store", exported[0].path, status=1).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("seen", "candidates", "call"),
    [
        ([4, 2, 3], [8, 4, 2], "suggest_categorical('p', [8, 4, 2, 3])"),
        ([2.0**-n for n in range(10)], None, "suggest_float('p', 0.001953125, 1.0, log=True)"),
        ([0.001, *(n / 10 for n in range(1, 11))], None, "suggest_float('p', 0.001, 1.0)"),
        ([1.0, 3.0], None, "suggest_float('p', 1.0, 3.0)"),
        ([str(n) for n in range(MOST_CHOICES + 1)], None, None),
    ],
)
def test_a_guessed_distribution(seen, candidates, call):
    space = Space([({"p": value}, {}) for value in seen], {"p": candidates} if candidates else {})
    assert space.guessed["p"].call("p") == call if call else space.left_out == ["p"]


def test_several_objectives_are_read_from_their_metrics(store):
    run = store.trajectory("both", objectives={"latency": "minimize", "throughput": "maximize"})
    run.append(action={"x": 1}, reward=None, observation={"latency": 2, "throughput": 30})
    cli("export", "-o", "both.journal")
    study = optuna.load_study(study_name="both", storage=storage("both.journal"))
    assert ([way.name for way in study.directions], study.trials[0].values) == (["MINIMIZE", "MAXIMIZE"], [2, 30])
