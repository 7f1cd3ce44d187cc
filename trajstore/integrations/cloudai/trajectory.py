"""The replacement for CloudAI's `Trajectory` class. It needs neither CloudAI nor, but for `dataframe`, pandas."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trajstore import credentials, identity, values
from trajstore.errors import reason
from trajstore.ingest import sources
from trajstore.integrations.cloudai.outcome import Outcome, read_outcome
from trajstore.integrations.cloudai.rows import MetadataFile, Row, columns, flat, row_of, same
from trajstore.record.trial_values import step_number
from trajstore.store import PathLike, Store

_KEY = ("action", "env_params")
_RESULT = (*_KEY, "reward", "observation")


class Trajectory:
    """One iteration folder of a sweep, recorded in `store` and written to CloudAI's CSV files.

    `store` is a `Store` or its folder, by default `TRAJSTORE_DIR` or `./.trajstore`. Without a `scope`, `find` sees
    this run alone. `dataframe` gives earlier rows, which are held in memory only. Rows are flat dicts.
    """

    file_name = "trajectory.csv"
    metadata_file_name = "metadata.csv"

    def __init__(
        self,
        *,
        iteration_dir: PathLike,
        dataframe: Any = None,
        store: Store | PathLike | None = None,
        scope: str | None = None,
    ) -> None:
        self._folder = Path(iteration_dir).absolute()
        self._store = store if isinstance(store, Store) else Store(store)
        self._seed: list[Row] = [] if dataframe is None else copy.deepcopy(dataframe.to_dict("records"))
        self._last_seeded = 0
        for row in self._seed:
            self._last_seeded = step_number(row.get("step"), self._last_seeded)
        self._metadata = MetadataFile(self.metadata_path)
        self._names: Sequence[str] | None = None
        self._served: Row | None = None
        self._run = self._store.trajectory(self._run_name(), scope, iteration_dir=self._folder)

    @property
    def output_path(self) -> Path:
        return self._folder / self.file_name

    @property
    def metadata_path(self) -> Path:
        return self._folder / self.metadata_file_name

    @property
    def dataframe(self) -> Any:
        """A new pandas DataFrame of this run's rows."""
        import pandas

        return pandas.DataFrame([*copy.deepcopy(self._seed), *map(row_of, self._run)], dtype=object)

    def __len__(self) -> int:
        return len(self._seed) + len(self._run)

    def find(
        self, *, action: Mapping[str, Any], env_params: Mapping[str, Any] | None = None, **more: Any
    ) -> Row | None:
        """The earliest good row of the scope with exactly this action and `env_params`, and the values in `more`."""
        wanted, key = flat(more), flat({"action": action, "env_params": env_params or {}})
        rows = [copy.deepcopy(row) for row in self._seed if same(columns(row, *_KEY), key)]
        if hit := self._run.find(action, env_params=env_params):
            for entry in self._run.samples(action, env_params=env_params) if wanted else [hit]:
                rows.append(row_of(entry, self._metric_names() if isinstance(entry.observation, list) else None))
        found = next((row for row in rows if same({name: row[name] for name in wanted if name in row}, wanted)), None)
        self._served = copy.deepcopy(found)
        return found

    def append(
        self,
        *,
        step: int,
        action: Mapping[str, Any],
        reward: float,
        observation: Any,
        env_params: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Row:
        """Record a step, with the status and elapsed time that its folder gives. It is on disk when this returns."""
        step = step_number(step, max(self._last_seeded, self._run.next_step - 1))
        observation, extra = values.plain(observation, "observation"), values.plain(flat(more))
        others = flat({"env_params": env_params or {}}) | extra
        row = flat({"action": action, "reward": reward, "observation": observation}) | others
        if others:
            self._metadata.header({"step": step, **others})

        facts = self._facts(step, action, row, observation)
        entry = self._run.append(
            step=step,
            action=action,
            reward=reward,
            observation=observation,
            env_params=env_params,
            cached=facts.get("cached", False) and "copy_of" not in facts,
            _event={"extra": values.to_json(credentials.mask(extra)) if extra else None, **facts},
        )
        self._served = None
        if others:
            try:
                self._metadata.append({"step": step, **others})
            except OSError as error:  # Raising would tell the caller that a stored trial was not stored.
                warnings.warn(f"cannot write {self.metadata_path}: {reason(error)}", stacklevel=2)
        return row_of(entry)

    def _facts(self, step: int, action: Mapping[str, Any], row: Row, observation: Any) -> dict[str, Any]:
        """How the step went, as fields of `events.TrialRecorded`."""
        if self._repeats_hit(step, row):
            return {"cached": True}
        return self._outcome(step, action, observation).fields(action)

    def _repeats_hit(self, step: int, row: Row) -> bool:
        """A step with a folder of its own was measured, even if the result came out the same."""
        if self._served is None or (self._folder / str(step)).exists():
            return False
        return same(columns(self._served, *_RESULT), credentials.mask(values.plain(columns(row, *_RESULT))))

    def _outcome(self, step: int, action: Mapping[str, Any], observation: Any) -> Outcome:
        return read_outcome(self._folder, step, observation)

    def _run_name(self) -> str:
        """The name that ingest gives the run if its path has a CloudAI timestamp, else the path, which is unique."""
        source = sources.identify(sources.real_path(self.output_path))
        return source.run if source.run_id == identity.named_run_id(source.run) else str(source.path.parent)

    def _metric_names(self) -> Sequence[str] | None:
        """The metric names of the scope's ingested runs, which all have the same ones."""
        if self._names is None:
            query = "SELECT metric_names FROM runs WHERE scope = ? AND metric_names IS NOT NULL LIMIT 1"
            found = self._store.sql(query, [self._run.scope]).fetchall()
            self._names = found[0][0] if found else None
        return self._names
