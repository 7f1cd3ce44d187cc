"""Episodes as a Minari dataset, written by Minari itself, with lossless images."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from trajstore import values
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError, needs_extra
from trajstore.export.destination import Destination

try:
    import h5py  # noqa: F401
    import minari
    import numpy as np
    import PIL  # noqa: F401  # Minari imports it without requiring it.
    from gymnasium import Space, spaces
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    from trajstore.integrations.spaces import rebuild
    from trajstore.query.readback.arrays import stack
    from trajstore.query.readback.episodes import EpisodeArrays, episodes_with_ids
    from trajstore.query.readback.selection import named_episodes, not_retracted
except ImportError as error:
    raise needs_extra("this export", error.name, "minari") from None

_ENVS = """
SELECT DISTINCT ON (1) metadata ->> 'env_key', metadata -> 'env' FROM internal.all_episodes
WHERE json_exists(metadata, '$.env_key') AND json_exists(metadata, '$.env')
"""


class MinariExport:
    """Exports the episodes whose ids the query selects, except the retracted ones.

    If agents have separate observations, each agent's part becomes a separate Minari episode.
    """

    def __init__(self, engine: Engine, query: str) -> None:
        ids = named_episodes(engine.sql(query))
        kept = not_retracted(engine, ids)
        retracted = len(ids) - len(kept)
        if retracted and not kept:
            raise NotFoundError(f"there is no episode to export: all {retracted:,} of the chosen are retracted")
        self._episodes = episodes_with_ids(engine, kept)
        self._envs = {key: values.from_json(text) for key, text in engine.rows(_ENVS)}
        self._known: dict[tuple[Any, str | None], tuple[Space[Any], Space[Any]]] = {}
        self._noted: Counter[str] = +Counter({"episodes left out because they are retracted": retracted})
        self.count = 0

    def notes(self) -> list[str]:
        return [f"{what}: {count:,}" for what, count in self._noted.items()]

    def write(self, destination: Destination) -> None:
        dataset_id = _dataset_id(destination.path)
        episodes = self._with_steps()
        first = next(episodes, None)
        if first is None:
            raise NotFoundError("there is no episode with steps to export")
        both, specs = self._spaces(first), set()
        with destination.folder() as folder:
            storage = MinariStorage.new(folder / "data", *both, data_format="hdf5", jpeg_encoding=False)

            def buffers() -> Iterator[EpisodeBuffer]:
                for episode in chain([first], episodes):
                    own = self._spaces(episode)
                    if own is not both and own != both:
                        advice = "export fewer runs, or select with --query"
                        if episode.episode_id == first.episode_id:
                            advice = "`Store.read_episodes` gives each agent's arrays"
                        raise InvalidValueError(
                            f"episodes {_name(first)} and {_name(episode)} have different spaces, "
                            f"and a Minari dataset has one pair; {advice}"
                        )
                    specs.add(self._env(episode).get("spec"))
                    yield self._buffer(episode, *both)
                    self.count += 1

            storage.update_episodes(buffers())
            storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
            if len(specs) == 1 and (spec := specs.pop()):
                storage.update_metadata({"env_spec": spec})

    def _with_steps(self) -> Iterator[EpisodeArrays]:
        for episode in self._episodes:
            if len(episode):
                yield episode
            else:
                self._noted["episodes left out because they have no step"] += 1

    def _env(self, episode: EpisodeArrays) -> dict[str, Any]:
        env: dict[str, Any] = self._envs.get(str(episode.metadata.get("env_key")), {})
        return env.get("agents", {}).get(episode.agent, {}) if episode.agent else env

    def _spaces(self, episode: EpisodeArrays) -> tuple[Space[Any], Space[Any]]:
        env, key = self._env(episode), (episode.metadata.get("env_key"), episode.agent)
        if "action_space" not in env:
            where = f"episode {_name(episode)}"
            return _widest(episode.observations, f"{where}: observation"), _widest(episode.actions, f"{where}: action")
        if key not in self._known:
            self._known[key] = rebuild(env["observation_space"]), rebuild(env["action_space"])
        return self._known[key]

    def _buffer(self, episode: EpisodeArrays, observation_space: Space[Any], action_space: Space[Any]) -> EpisodeBuffer:
        if "action_space" not in self._env(episode):
            self._noted["episodes recorded without spaces, given the widest that fit their values"] += 1
        truncations = episode.truncations.copy()
        if not (episode.terminations[-1] or truncations[-1]):
            truncations[-1] = True  # Minari's own collector also marks an unfinished episode as truncated.
            self._noted["unfinished episodes marked as truncated"] += 1
        infos = stack(episode.infos) if any(episode.infos) else {}
        if not (isinstance(infos, dict) and _is_numeric(infos)):
            infos = {}
            self._noted["episodes without their infos, which are not the same numeric fields at every step"] += 1
        seed = episode.seed
        if seed is not None and not -(2**63) <= seed < 2**64:
            seed = None
            self._noted["episodes without their seed, which has more than 64 bits"] += 1
        where = f"episode {_name(episode)}"
        return EpisodeBuffer(
            id=self.count,
            seed=seed,
            observations=_shaped(episode.observations, observation_space, f"{where}: observation"),
            actions=_shaped(episode.actions, action_space, f"{where}: action"),
            rewards=episode.rewards,
            terminations=episode.terminations,
            truncations=truncations,
            infos=infos,
        )


def _name(episode: EpisodeArrays) -> str:
    return f"{episode.episode_id} ({episode.agent})" if episode.agent else episode.episode_id


def _dataset_id(path: Path | None) -> str:
    """The dataset's id. Inside Minari's datasets folder, the id includes the parent folders as its namespace."""
    if path is None or not re.fullmatch(r"[-\w]+-v\d+", path.name):
        raise InvalidValueError("a Minari dataset is a folder with a version in its name; give --output NAME-v0")
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets").resolve()
    return path.resolve().relative_to(root).as_posix() if path.resolve().is_relative_to(root) else path.name


def _is_numeric(stacked: Any) -> bool:
    if isinstance(stacked, dict):
        return all(_is_name(key) and _is_numeric(part) for key, part in stacked.items())
    return isinstance(stacked, np.ndarray) and stacked.dtype.kind in "biuf" and stacked.size > 0


def _is_name(key: Any) -> bool:
    """Whether HDF5 can use the key as a plain name, without interpreting it as a path."""
    return type(key) is str and key not in ("", ".") and "/" not in key


def _widest(stacked: Any, path: str) -> Space[Any]:
    if isinstance(stacked, dict):
        return spaces.Dict({key: _widest(part, f"{path}[{key!r}]") for key, part in stacked.items()})
    if isinstance(stacked, tuple):
        return spaces.Tuple(_widest(part, f"{path}[{index}]") for index, part in enumerate(stacked))
    kind = stacked.dtype.kind
    if kind in "iu":
        return spaces.Box(np.iinfo(stacked.dtype).min, np.iinfo(stacked.dtype).max, stacked.shape[1:], stacked.dtype)
    if kind in "bf":
        low, high = (0, 1) if kind == "b" else (-np.inf, np.inf)
        return spaces.Box(low, high, stacked.shape[1:], stacked.dtype)
    if all(type(item) is str for item in stacked.tolist()):
        return spaces.Text(values.MAX_RECORD_BYTES, min_length=0)
    raise InvalidValueError(f"{path} is missing or changes its type or shape between steps, which Minari cannot hold")


def _shaped(stacked: Any, space: Space[Any], path: str) -> Any:
    """Arrange values in the containers that Minari expects for the space, keeping the recorded values and dtypes."""
    if isinstance(space, spaces.Dict):
        if isinstance(stacked, dict) and stacked.keys() == space.keys() and all(map(_is_name, stacked)):
            return {key: _shaped(stacked[key], part, f"{path}[{key!r}]") for key, part in space.items()}
    elif isinstance(space, spaces.Tuple):
        parts = tuple(stacked.swapaxes(0, 1)) if isinstance(stacked, np.ndarray) and stacked.ndim > 1 else stacked
        if isinstance(parts, tuple) and len(parts) == len(space):
            return tuple(_shaped(part, space[index], f"{path}[{index}]") for index, part in enumerate(parts))
    elif isinstance(space, spaces.Text):
        if isinstance(stacked, np.ndarray) and all(type(item) is str for item in stacked.tolist()):
            return stacked.tolist()
    elif not isinstance(stacked, dict):
        try:  # One action may have been given as a list and the next as an array.
            array = np.stack(stacked, axis=1) if isinstance(stacked, tuple) else stacked
            array = np.array(array.tolist()) if array.dtype == object else array
        except ValueError:
            array = np.empty(0, dtype=object)
        if _is_numeric(array) and array.shape[1:] == space.shape:
            return array
    raise InvalidValueError(f"{path} cannot be stored by Minari as {space}")
