"""Stable-Baselines3's progress.csv and progress.json: metrics over the course of one training."""

from __future__ import annotations

from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.tables import Row, TableParser, Trial
from trajstore.ingest.options import Options

_STEP = "time/total_timesteps"
_GROUPS = ("time/", "rollout/", "train/", "eval/")


def resembles(start: bytes) -> bool:
    return _STEP.encode() in start


def recognise(head: list[bytes], options: Options) -> TableParser | None:
    table = tables.find(head, lambda names: _STEP in names, lambda name: name.startswith(_GROUPS))
    if table is None:
        return None
    reward, step = options.reward or "rollout/ep_rew_mean", options.step or _STEP

    def trial(row: Row) -> Trial:
        return Trial(row.get(step), {}, row.get(reward), row, final=False)

    note = (
        None
        if reward in tables.columns(table, head)
        else f"no column {reward} so far; --reward COLUMN names the reward"
    )
    return TableParser("sb3-progress", table, trial, direction=options.direction, note=note)
