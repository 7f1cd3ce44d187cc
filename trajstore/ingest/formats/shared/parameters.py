"""Which columns of a table are its parameters, if the user has not said.

A parameter too many only costs cache hits, while one too few gives false hits. So a column is left out only where
the tool that wrote the table is recognised, or where the table is the log of one training.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from trajstore.text.numbers import MISSING, printed_scalar
from trajstore.text.text_cells import words

_SCORE = re.compile(
    r"(?:.* )?(?:loss|acc|accuracy|score|error|err|reward|return|f1|auc|auroc|auprc|recall|precision|m ?ap|m?iou|dice|"
    r"r?mse|mae|mape|r2|nll|logloss|perplexity|ppl|bleu|rouge[12l]?|wer|cer|fid|psnr|ssim|runtime|throughput|latency|"
    r"per second|total flos)[0-9]*(?: (?:mean|std|avg|epoch|step|train|val|valid|test|eval|top ?[0-9]+|[0-9]+))*"
)
# With one of these words, as in target_acc or grad_acc, the name is a setting's.
_SETTING = re.compile(
    r"\b(?:target|min|max|use|grad|gradient|lambda|weight|w|alpha|beta|coef|scale|threshold|stop|stopping|limit|clip|"
    r"config|cfg|args|params?|hparams|num|n|with|mixed|goal|penalty|bonus|aux)\b"
)
_PROGRESS = re.compile(
    r"(?:(?:train|trainer|global|total|num|wall|elapsed|current) )*"
    r"(?:epoch|step|iter|iteration|time|timestamp|elapsed|walltime|date|datetime|grad norm)(?: s)?"
)
_RATE = re.compile(r"(?:train )?(?:lr|learning rate)")
_NUMBERS_TRIALS = re.compile(r"(?:.* )?(?:trial|run|id|seed|fold|index|idx|number|no|job|config|sample)")
_REPEATED = re.compile(r"(.+)\.[0-9]+")
_MLFLOW_PAGE = ("Start Time", "Duration", "Run ID", "Name", "Source Type", "Source Name", "User", "Status")
_WANDB_PAGE = frozenset(
    {"Name", "State", "Notes", "User", "Tags", "Created", "Runtime", "Sweep", "ID", "Updated", "End Time", "Hostname"}
    | {"Description", "Commit", "GitHub", "Agent"}
)
_WANDB_KEYS = frozenset({"_wandb", "_runtime", "_timestamp", "_step"})
_RAY = frozenset({"trial_id", "training_iteration", "logdir", "time_total_s", "experiment_tag"})
_RESULT_GROUPS = ("metrics", "metric", "summary", "scores", "results", "stats", "eval", "evaluation", "last_result")


class Layout(NamedTuple):
    """`is_parameter` is asked about a column's name and a row's value. `tool` is as a note names it."""

    is_parameter: Callable[[str, Any], bool]
    tool: str | None = None
    step: str | None = None  # The column, if the tool's tables are logs of one training.
    is_cut_short: Callable[[dict[str, Any]], bool] = lambda row: False


def layout(rows: Sequence[dict[str, Any]], names: list[str], reward: str, step: str | None, folder: str) -> Layout:
    """That of a table with these first rows, in a folder of this name."""
    have = set(names)
    if "run_id" in have and _any_begins(names, "params.", "metrics."):
        # The same parameters mean another job in another experiment.
        is_mixed = len({str(row["experiment_id"]) for row in rows if row.get("experiment_id") is not None}) > 1
        return _prefixed("MLflow", ("params.",), ["experiment_id"] * is_mixed)
    if _is_search(names):
        whole = [] if _any_begins(names, "param_") else ["params"]
        return _prefixed("scikit-learn", ("param_",), ["n_resources", *whole])
    if have & _RAY and _any_begins(names, "config/", "config."):
        return _ray(rows)
    if "Run ID" in have and len(have.intersection(_MLFLOW_PAGE)) > 2:
        return _mlflow_page(names, reward)
    if {"config", "name"} <= have and _any_begins(names, "summary.", "summary/"):
        return _prefixed("W&B", (), ["config"])
    is_page = "Name" in have and have & {"Created", "Runtime", "Sweep"} and len(have & _WANDB_PAGE) > 2
    if (is_page or have & _WANDB_KEYS) and not (step and _is_log(rows, names, reward, step)):
        return _wandb(rows, (reward, step))
    is_lightning = {"epoch", "step"} <= have and step in (None, "step", "epoch")
    if is_lightning and re.fullmatch(r"version_[0-9]+", folder):
        return Layout(lambda name, value: False, "Lightning", step or "step")
    if (step or is_lightning) and _is_log(rows, names, reward, step or "step"):
        return Layout(lambda name, value: not _is_logged(name, value), step=step or "step")
    results = tuple(start for group in _RESULT_GROUPS for mark in "./" if reward.startswith(start := group + mark))
    return Layout(lambda name, value: not (name.startswith(results) and is_score(name, value)))


def _is_search(names: list[str]) -> bool:
    return _any_begins(names, "mean_test_", "rank_test_") and ("params" in names or _any_begins(names, "param_"))


def is_cv_results(names: list[str]) -> bool:
    """Whether scikit-learn itself wrote the scores. In a table made by hand, a mean_test_loss is a loss."""
    return _is_search(names) and _any_begins(names, "rank_test_", "split0_test_", "mean_fit_time")


def cv_direction(name: str) -> str | None:
    """scikit-learn negates a loss, so that a greater score is better whatever its name."""
    match = re.match("(mean|split[0-9]+|rank|std)_(?:test|train)_", name)
    return None if match is None else "minimize" if match[1] in ("rank", "std") else "maximize"


def numbers_trials(step: str) -> bool:
    """Whether a column of this name counts trials, and not the stages of one."""
    return _NUMBERS_TRIALS.fullmatch(words(step)) is not None


def _any_begins(names: list[str], *starts: str) -> bool:
    return any(name.startswith(starts) for name in names)


def _prefixed(tool: str, starts: tuple[str, ...], others: Collection[str] = ()) -> Layout:
    return Layout(lambda name, value: name.startswith(starts) or name in others, tool)


def _ray(rows: Sequence[dict[str, Any]]) -> Layout:
    """The table does not say which trials crashed or were stopped, but they have fewer iterations than the others."""

    def iterations(row: dict[str, Any]) -> float:
        count = row.get("training_iteration")
        return count if isinstance(count, int | float) else 0

    most = max(map(iterations, rows), default=0)
    return _prefixed("Ray Tune", ("config/", "config."))._replace(is_cut_short=lambda row: iterations(row) < most)


def _mlflow_page(names: list[str], reward: str) -> Layout:
    """The download has MLflow's own columns, then the parameters, the metrics and the tags, and does not mark them."""
    is_untouched = tuple(names[: len(_MLFLOW_PAGE)]) == _MLFLOW_PAGE and reward in names
    later = names[names.index(reward) :] if is_untouched else []
    repeats = [name for name in names if (match := _REPEATED.fullmatch(name)) and match[1] in names]
    others = {*_MLFLOW_PAGE, *later, *repeats}
    return Layout(
        lambda name, value: not (name in others or name.startswith("mlflow.") or is_score(name, value)), "MLflow"
    )


def _wandb(rows: Sequence[dict[str, Any]], named: Collection[str | None]) -> Layout:
    """A column such as train/lr is usually logged. It stays a parameter if rows would be the same without it."""
    kept: set[str] = set()
    seen: dict[str, dict[str, Any]] = {}
    for row in rows:
        action = sorted(pair for pair in row.items() if pair[0] not in named and _is_wandb_parameter(*pair))
        twin = seen.setdefault(repr(action), row)
        kept |= {name for name in {*row, *twin} if row.get(name) != twin.get(name)}
    kept = {name for name in kept if "/" in name and name[0] != "_" and _names_progress(name)}
    return Layout(lambda name, value: name in kept or _is_wandb_parameter(name, value), "W&B")


def _is_wandb_parameter(name: str, value: Any) -> bool:
    is_own = name in _WANDB_PAGE or name.startswith("_") or name in ("name", "id", "run_id", "run_name", "created_at")
    return not (is_own or is_score(name, value) or ("/" in name and _is_logged(name, value)))


def is_score(name: str, value: Any) -> bool:
    if value is None or (isinstance(value, str) and value in MISSING):
        return _names_score(name)
    value = printed_scalar(value) if isinstance(value, str) else value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False  # A loss that is a word is a parameter.
    return _names_score(name) and not (value > 1 and name.lower().endswith("precision"))


@lru_cache(4096)
def _names_score(name: str) -> bool:
    return _SCORE.fullmatch(words(name)) is not None and not _SETTING.search(words(name))


@lru_cache(4096)
def _names_progress(name: str) -> bool:
    return name.startswith(("lr-", "_")) or bool(_PROGRESS.fullmatch(words(name)) or _RATE.fullmatch(words(name)))


def _is_logged(name: str, value: Any) -> bool:
    return value is None or _names_progress(name) or is_score(name, value)


def _is_log(rows: Sequence[dict[str, Any]], names: list[str], reward: str, step: str) -> bool:
    """Whether every other column is a score or tells how far a training is. A learning rate alone may be swept."""
    others = [name for name in names if name not in (reward, step)]
    if numbers_trials(step) or not all(_names_score(name) or _names_progress(name) for name in others):
        return False
    if not all(_is_logged(name, row.get(name)) for row in rows for name in others):
        return False
    # A sweep's rows may all end at one step, while a log goes on.
    steps = [row[step] for row in rows if isinstance(row.get(step), int | float)]
    goes_on = steps == sorted(steps) and (len(steps) < 2 or steps[0] < steps[-1])
    if any(_RATE.fullmatch(words(name)) for name in others):
        return goes_on and any(words(name).endswith(("epoch", "grad norm")) for name in others)
    return goes_on or not any(words(name).endswith("epoch") for name in others) or len(set(steps)) > 2
