"""The folder of one Ray Tune trial. Each iteration is a row, and only one that is `done` can be a cache hit.

Whether the trial went on after it, or changed its configuration on the way, is for SQL to say.
"""

from __future__ import annotations

from itertools import islice
from pathlib import Path
from typing import Any

from trajstore import identity
from trajstore.errors import InvalidValueError
from trajstore.events import Trait
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.tables import Row, TableParser, Trial
from trajstore.ingest.formats.shared.trial_rows import wrong
from trajstore.ingest.options import Options
from trajstore.text import lines

PARAMS = "params.json"
FILES = ("result.json", "progress.csv")
_REWARDS = (
    "env_runners/episode_return_mean",
    "env_runners/episode_reward_mean",
    "episode_reward_mean",
    *("reward", "score", "mean_accuracy", "accuracy", "mean_loss", "val_loss", "loss"),
)
_IDS = ("trial_id", "experiment_id", "hostname")  # The id 1234e567 is no number.
_BOOKKEEPING = frozenset(
    {"date", "done", "experiment_id", "experiment_tag", "hostname", "node_ip", "pid", "timestamp", "trial_id"}
    | {"checkpoint_dir_name", "should_checkpoint", "training_iteration", "time_this_iter_s", "time_total_s"}
    | {"iterations_since_restore", "time_since_restore", "timesteps_since_restore", "warmup_time"}
)


class RayTune(Format):
    name = "ray"
    priority = 30  # Before SB3's progress, because a Ray trial may report what SB3 logs.

    def runs(self, file: File) -> list[Run] | None:
        # RLlib's histories can make one result longer than the start of the file.
        resembles = b"training_iteration" in file.start.lower() or (file.path.name in FILES and b"\n" not in file.start)
        parser = recognise(file.head, file.options, file.path) if resembles else None
        if parser is None:
            return None
        source, folder = file.source, lines.printable(file.path.parent)
        if file.path.name.removesuffix(".gz") in FILES:  # The two files are one run, so only one of them is used.
            source = source._replace(run_id=identity.run_id("ray", folder), run=Path(folder).name)
        return tables.runs(source, parser, parser.table)

    def is_found_in_folder(self, file: File) -> bool:
        return not has_result_json(file.path) and super().is_found_in_folder(file)

    def companions(self, path: Path) -> list[Path]:
        return [path.with_name(PARAMS)] if path.name in FILES else []


FORMATS = [RayTune()]


def has_result_json(path: Path) -> bool:
    """Whether this is a progress.csv that only repeats, with fewer columns, the result.json beside it."""
    if path.name != FILES[1]:
        return False
    try:
        with lines.open_text(path.with_name(FILES[0])) as pieces:
            return any(tables.find(chunk.lines[:1], _fits) for chunk in islice(lines.chunks(pieces), 1))
    except (OSError, InvalidValueError):
        return False


def _flat(row: Row, prefix: str = "") -> Row:
    """Nested metrics under the names that progress.csv gives them."""
    flat: Row = {}
    for name, value in row.items():
        flat |= _flat(value, f"{prefix}{name}/") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


def _params(path: Path) -> Row | None:
    try:
        content = lines.read_document(path.with_name(PARAMS))
        return tables.json_object(content.encode())
    except FileNotFoundError:
        return None
    except InvalidValueError as error:
        raise InvalidValueError(f"{PARAMS} beside it: {error}") from None


def _fits(names: list[str]) -> bool:
    return "training_iteration" in names and not {"time_total_s", "trial_id", "done"}.isdisjoint(names)


def recognise(head: list[bytes], options: Options, path: Path) -> TableParser | None:
    table = tables.find(head, _fits, {*_BOOKKEEPING, *_REWARDS, "config"}.__contains__)
    if table is None:
        return None
    has_config_columns = any(name.startswith(("config/", "config.")) for name in table.names)
    if path.name.removesuffix(".gz") not in FILES and (has_config_columns or options.params):
        return None  # A table of many trials, as `get_dataframe` gives it.
    params = None if "config" in table.names else _params(path)
    wanted = (options.reward,) if options.reward else _REWARDS
    names = set(table.names)
    if isinstance(table, tables.Csv):
        table.texts = _IDS
    else:
        for row in tables.objects(head):  # RLlib has no return until an episode has ended.
            names |= _flat(row).keys()
            if not names.isdisjoint(wanted):
                break
    reward = options.reward or next((name for name in _REWARDS if name in names), None)
    direction = options.direction or ("minimize" if reward and reward.endswith("loss") else "maximize")
    note = None
    if reward not in names:
        metrics = ", ".join(
            sorted(name for name in names - _BOOKKEEPING if name.split("/")[0] not in ("config", ""))[:12]
        )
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
        return Trial(
            step=flat.get(options.step or "training_iteration"),
            action=config if known else {},
            reward=float("nan") if value == "null" else value,  # That is how Ray writes a float32 NaN.
            observation={name: value for name, value in flat.items() if name not in _BOOKKEEPING},
            extra={name: value for name, value in row.items() if name in _BOOKKEEPING}
            | ({} if known or config is None else {"config": config}),
            final=known and row.get("done") is True,
            elapsed_s=tables.seconds(row.get("time_this_iter_s")),  # Not the running total: reports add these up.
            ended_at=tables.nanoseconds(tables.seconds(row.get("timestamp"))),
        )

    meaning = (reward, params is not None and identity.digest(params))
    traits = (Trait.ONE_TRIAL, Trait.OVER_TIME, *(() if isinstance(table, tables.Csv) else (Trait.PREFERRED,)))
    parser = TableParser(f"ray-{table.container}", table, trial, meaning, direction=direction, note=note, traits=traits)
    if path.name.removesuffix(".gz") in FILES:
        parser.experiment = lines.printable(path.parent.parent)
    return parser
