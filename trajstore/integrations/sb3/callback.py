"""The callback. What must outlast one call of `learn` is kept with the model, as each call may get a new callback."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from trajstore import values
from trajstore.components.declaration import BackingFiles, Declaration
from trajstore.integrations.env_recorder import EnvRecorder, checked_mapping, checked_store
from trajstore.integrations.sb3 import settings, vec_envs
from trajstore.integrations.sb3.episodes import Episodes
from trajstore.integrations.sb3.logged import LoggedValues
from trajstore.integrations.sb3.runs import Place, find_place
from trajstore.integrations.sb3.tap import Tap
from trajstore.record.trial_values import label
from trajstore.store import Store


class _Training:
    """One model's recording under one name. It must not refer to the model, which it would keep alive."""

    def __init__(self, place: Place, declared: Declaration) -> None:
        self.run, self.offset = place
        self.declared = declared
        self.reached = self.offset  # The run's step count so far.
        self.episodes: Episodes | None = None


_trainings: weakref.WeakKeyDictionary[Any, dict[tuple[Path, str], _Training]] = weakref.WeakKeyDictionary()


class Record(BaseCallback):  # type: ignore[misc]
    """Records the episodes of the model's vector environment, and the values that it logs, in the run of this name.

    `hyperparameters` are added to those that are read from the model. The other arguments are as for `RecordEpisodes`.
    """

    def __init__(
        self,
        store: Store,
        run: str,
        *,
        infos: bool = True,
        metadata: Mapping[str, Any] | None = None,
        agent: object = None,
        hyperparameters: Mapping[str, Any] | None = None,
        purpose: str | None = "learn",
        parent: str | None = None,
        backing_files: BackingFiles | None = None,
    ) -> None:
        super().__init__()
        self._store, self._name = checked_store(store), label(run, "the run's name")
        self._infos = infos
        self._metadata = values.plain(checked_mapping(metadata, "metadata"), "metadata", tags=False)
        own = values.plain(checked_mapping(hyperparameters, "hyperparameters"), "hyperparameters")
        self._declared = Declaration(agent, own, purpose, parent, backing_files)
        self._training: _Training | None = None

    @property
    def run(self) -> str:
        """The run that is recorded. It has another name than the given one if that is taken by another seed."""
        return self._name if self._training is None else self._training.run

    def _on_training_start(self) -> None:
        model, key = self.model, (self._store.path, self._name)
        found = settings.hyperparameters(model) | dict(self._declared.hyperparameters or {})
        declared = self._declared._replace(hyperparameters=found)
        training = _trainings.setdefault(model, {}).get(key)
        if training is None:
            training = _Training(find_place(self._store, self._name, model.seed, model.num_timesteps), declared)
            # A run must be declared before its first logged value, which may come before its first episode.
            self._store._declarations.for_episode(training.run, declared)
            _trainings[model][key] = training
        else:
            if model.num_timesteps == 0:
                training.offset = training.reached
            # An error would end the script, and with it a model that has been trained and may not have been saved.
            if changed := settings.differences(training.declared, declared):
                warnings.warn(
                    f"the run {training.run!r} goes on with another {', '.join(changed)}, but keeps the settings that "
                    f"it began with; to keep both, give this part its own name, with parent={training.run!r}",
                    stacklevel=2,
                )
        tap = Tap.of(model, was_reset=bool(self.locals.get("reset_num_timesteps")))
        description, named = vec_envs.describe(tap.env, tap.state.observations)
        common = {**named, "training_seed": model.seed, "timestep_offset": training.offset, **self._metadata}
        recorder = EnvRecorder(self._store, training.run, description, common, Declaration())
        if training.episodes is None or training.episodes.tap is not tap:
            training.episodes = Episodes(tap)
        self._recorder, self._episodes, self._training = recorder, training.episodes, training
        self._episodes.begin(model.num_timesteps)
        self._logged = LoggedValues(self._store, training.run, model, training.offset)

    def update_child_locals(self, locals_: dict[str, Any]) -> None:
        """Record here, straight after the step: by `_on_step`, another callback may have raised or used the env."""
        if self._training is not None and self._episodes.record(self._recorder, self.model, locals_, self._infos):
            self._training.reached = self._training.offset + self.model.num_timesteps

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self._logged.finish()
        self._store.flush()
