"""The folder of one Ray Tune trial. Each iteration is a row, and only one that is `done` can be a cache hit."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.ingest import text
from trajstore.ingest.formats import tables
from trajstore.ingest.formats.tables import Row, TableParser, Trial
from trajstore.ingest.formats.trial_rows import wrong
from trajstore.ingest.options import Options

PARAMS = "params.json"
FILES = ("result.json", "progress.csv")
_REWARDS = (
    "env_runners/episode_return_mean",
    "env_runners/episode_reward_mean",
    "episode_reward_mean",
    *("reward", "score", "mean_accuracy", "accuracy", "mean_loss", "val_loss", "loss"),
)
_BOOKKEEPING = frozenset(
    {"date", "done", "experiment_id", "experiment_tag", "hostname", "node_ip", "pid", "timestamp", "trial_id"}
    | {"checkpoint_dir_name", "should_checkpoint", "training_iteration", "time_this_iter_s", "time_total_s"}
    | {"iterations_since_restore", "time_since_restore", "timesteps_since_restore", "warmup_time"}
)


def resembles(start: bytes) -> bool:
    return b"training_iteration" in start


def has_result_json(path: Path) -> bool:
    """Whether this is a progress.csv that only repeats, with fewer columns, the result.json beside it."""
    try:
        return path.name == FILES[1] and path.with_name(FILES[0]).stat().st_size > 0
    except OSError:
        return False


def _flat(row: Row, prefix: str = "") -> Row:
    """Nested metrics under the names that progress.csv gives them."""
    flat: Row = {}
    for name, value in row.items():
        flat |= _flat(value, f"{prefix}{name}/") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


def _params(path: Path) -> Row | None:
    try:
        content = text.read_document(path.with_name(PARAMS))
        return tables.JsonLines([]).row(content.encode())
    except FileNotFoundError:
        return None
    except InvalidValueError as error:
        raise InvalidValueError(f"{PARAMS} beside it: {error}") from None


def _fits(names: list[str]) -> bool:
    return "training_iteration" in names and not {"time_total_s", "trial_id", "done"}.isdisjoint(names)


def recognise(head: list[bytes], options: Options, path: Path) -> TableParser | None:
    table = tables.find(head, _fits, {*_BOOKKEEPING, *_REWARDS, "config"}.__contains__)
    if table is None or (any(name.startswith("config/") for name in table.names) and "logdir" in table.names):
        return None  # The latter is a table of many trials.
    params = None if "config" in table.names else _params(path)
    names = set(table.names)
    for line in head[:1] if isinstance(table, tables.JsonLines) else ():
        try:
            names |= _flat(table.row(line)).keys()
        except InvalidValueError:
            continue
    reward = options.reward or next((name for name in _REWARDS if name in names), None)
    direction = options.direction or ("minimize" if reward and reward.endswith("loss") else "maximize")
    note = None
    if reward not in names:
        metrics = ", ".join(sorted(names - _BOOKKEEPING - {"config", ""})[:12])
        note = f"no {reward or 'known reward'} among its first metrics ({metrics}); --reward COLUMN names the reward"
    elif options.reward is None and "episode" not in str(reward):
        note = f"{reward} is taken as the reward, to {direction}; --reward and --direction change that"

    def trial(row: Row) -> Trial:
        if not isinstance(row.get("done", False), int):  # A resumed trial may write other columns under the old header.
            raise wrong("done", "True or False", row["done"])
        config: Any = row.pop("config", params)  # A row's own holds even if a scheduler has changed params.json since.
        known = isinstance(config, dict)
        flat = _flat(row)
        value = flat.get(reward) if reward else None
        ended = tables.seconds(row.get("timestamp"))
        return Trial(
            step=flat.get(options.step or "training_iteration"),
            action=config if known else {},
            reward=float("nan") if value == "null" else value,  # That is how Ray writes a float32 NaN.
            observation={name: value for name, value in flat.items() if name not in _BOOKKEEPING},
            extra={name: value for name, value in row.items() if name in _BOOKKEEPING}
            | ({} if known or config is None else {"config": config}),
            final=known and row.get("done") is True and value is not None,
            elapsed_s=tables.seconds(row.get("time_total_s")),
            ended_at=round(ended * 1e6) * 1000 if ended else None,
        )

    format = "ray-jsonl" if isinstance(table, tables.JsonLines) else "ray-csv"
    return TableParser(format, table, trial, (reward, params is not None), direction=direction, note=note)
