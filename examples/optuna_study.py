"""An Optuna study that never runs a configuration twice. Run it again, and it runs no job at all."""

import math

import optuna

from trajstore import Store

store = Store()
jobs = []


@store.cached(scope="llama-8b@h100")
def throughput(tp: int, batch: int) -> float:
    """Stands in for hours on a cluster."""
    jobs.append((tp, batch))
    return 1000 / (1 + math.log2(tp / 4) ** 2 + math.log2(batch / 32) ** 2)


def objective(trial: optuna.Trial) -> float:
    return throughput(trial.suggest_categorical("tp", [1, 2, 4, 8]), trial.suggest_categorical("batch", [16, 32, 64]))


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    with store:
        study.optimize(objective, n_trials=60)
    print(f"{len(study.trials)} trials, {len(jobs)} jobs, best {study.best_params}")
