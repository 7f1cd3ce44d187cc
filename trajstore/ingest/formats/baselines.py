"""The progress files of OpenAI's baselines and its relatives: Stable Baselines 2, Spinning Up, rllab, garage and rlkit.

Each row has the metrics of one training at one time. The tools share a logger, and differ in the names of the columns.
"""

from __future__ import annotations

import re
from pathlib import Path

from trajstore.events import Trait
from trajstore.ingest.formats import flat_table
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.ray_tune.results import has_result_json
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.tables import Row, TableParser, Trial
from trajstore.objectives import objective
from trajstore.text.lines import printable

# In each list, the first name that a file has is taken.
_REWARDS = (
    *("eprewmean", "EpRewMean", "ep_reward_mean", "ep_rewmean", "mean 100 episode reward", "mean_episode_reward"),
    *("rollout/return", "test/success_rate", "AverageTestEpRet", "AverageEpRet", "Evaluation/AverageReturn"),
    *("AverageReturn", "evaluation/Average Returns", "eval/Average Returns", "ReturnAverage"),
)
_ENV_STEPS = (
    *("misc/total_timesteps", "total_timesteps", "total timesteps", "TimestepsSoFar", "total/steps"),
    *("TotalEnvInteracts", "TotalEnvSteps", "exploration/num steps total", "expl/num steps total"),
    *("Diagnostics/CumSteps", "CumSteps"),
)
_STEPS = (*_ENV_STEPS, "steps", "Iteration", "Evaluation/Iteration", "Epoch", "epoch", "nupdates")
_SPELLINGS = {name.lower() for name in (*_REWARDS, *_ENV_STEPS)}
_SIGN = re.compile("|".join(map(re.escape, _SPELLINGS)).encode())
_USUAL_NAME = re.compile(r"progress\.(csv|json|txt)(\.gz)?")
_SPINNING_UP_SEED = re.compile(r"(?:[-_\d]{19}-)?(.+)_s(\d+)")


class Progress(Format):
    name = "baselines-progress"
    suffixes = ()
    names = tuple(f"*progress*.{suffix}" for suffix in ("csv", "tsv", "json", "jsonl", "txt"))
    priority = 90  # Other tools' progress files have some of these columns too.

    def runs(self, file: File) -> list[Run] | None:
        options, table = file.options, self._table(file)
        if table is None:
            return None
        if options.reward and (flat := flat_table.recognise(file.head, options)):
            # Stores hold such a file as a flat table, so it stays one, with that format's name and hashes.
            if options.params or "progress" not in file.path.name.lower():
                return None
            flat.traits, flat.experiment = (Trait.OVER_TIME,), _experiment(file.path)
            return tables.runs(file.source, flat, flat.table)
        columns = tables.columns(table, file.head)
        reward, step = options.reward or _first(_REWARDS, columns), options.step or _first(_STEPS, columns)

        def trial(row: Row) -> Trial:
            return Trial(row.get(step) if step else None, {}, row.get(reward) if reward else None, row, final=False)

        parser = TableParser(self.name, table, trial, (reward, step), traits=(Trait.OVER_TIME,))
        if reward:
            parser.objectives = (objective(reward, options.direction or (None if options.reward else "maximize")),)
            parser.direction = parser.objectives[0].direction
        if reward not in columns:
            parser.note = f"no {reward or 'known reward'} among its columns so far; --reward COLUMN names the reward"
        parser.experiment, source = _experiment(file.path), file.source
        if "/" not in source.run:  # All these files have the same name.
            source = source._replace(run=f"{printable(Path(file.path.parent.name))}/{source.run}")
        return tables.runs(source, parser, table)

    def is_found_in_folder(self, file: File) -> bool:
        return not has_result_json(file.path) and self._table(file) is not None

    def _table(self, file: File) -> tables.Table | None:
        """Under the usual name one known column is enough, and under another it takes a reward and a step."""
        if not _SIGN.search(file.start.lower()):
            return None
        has_name = "progress" in file.path.name.lower()

        def fits(names: list[str]) -> bool:
            has_reward = bool(_first(_REWARDS, names))
            return (
                has_reward or bool(_first(_ENV_STEPS, names))
                if has_name
                else has_reward and bool(_first(_STEPS, names))
            )

        return tables.find(file.head, fits)


FORMATS = [Progress()]


def _first(known: tuple[str, ...], names: list[str]) -> str | None:
    written = {name.lower(): name for name in names}
    return next((written[name.lower()] for name in known if name.lower() in written), None)


def _experiment(path: Path) -> str | None:
    """Spinning Up writes the seeds of the experiment ppo to ppo/ppo_s0, ppo/ppo_s10 and so on."""
    if not _USUAL_NAME.fullmatch(path.name):
        return None
    folder = path.parent
    if (seeded := _SPINNING_UP_SEED.fullmatch(folder.name)) and folder.parent.name.endswith(seeded[1]):
        folder = folder.with_name(f"seed{seeded[2]}")
    return printable(folder)
