"""The folder of one Ray Tune trial. Each iteration is a row, and the last one is the trial's result.

Whether the trial went on after a row, or changed its configuration on the way, is for SQL to say.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trajstore import identity, values
from trajstore.errors import InvalidValueError
from trajstore.events import Trait
from trajstore.ingest import sources
from trajstore.ingest.formats.protocol import File, Format, Parser, Run
from trajstore.ingest.formats.ray_tune import failures, results
from trajstore.ingest.formats.ray_tune.experiment import Experiment, Outline, has_results, place
from trajstore.ingest.formats.ray_tune.failures import ERROR_FILE
from trajstore.ingest.formats.ray_tune.results import BOOKKEEPING, FILES, ITERATION, PARAMS, REWARDS
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.tables import Row, Table, TableParser, Trial
from trajstore.ingest.formats.shared.trial_rows import number, wrong
from trajstore.objectives import objective
from trajstore.text import lines

_TRAITS = (Trait.ONE_TRIAL, Trait.OVER_TIME)


class RayTune(Format):
    name = "ray"
    names = (ERROR_FILE,)
    priority = 30  # Before SB3's progress, because a Ray trial may report what SB3 logs.

    def runs(self, file: File) -> list[Run] | None:
        if table := _table(file):
            return _Reader(file).iterations(table)
        return _Reader(file).without_results() if _has_not_reported(file) else None

    def is_found_in_folder(self, file: File) -> bool:
        return not results.has_result_json(file.path) and (_table(file) is not None or _has_not_reported(file))

    def options_folder(self, path: Path) -> Path | None:
        placed = place(path.parent) if path.name in (*FILES, ERROR_FILE) else None
        is_trial = placed is not None and (placed[1].iterations or placed[1].parameters is not None)
        return path.parent.parent if is_trial else None

    def companions(self, path: Path) -> list[Path]:
        """Another trial that matters to this one is named by its folder, which does not change with each result."""
        if path.name not in (*FILES, ERROR_FILE):
            return []
        found = [path.with_name(PARAMS), path.with_name(ERROR_FILE), *failures.error_files(path.parent)]
        if placed := place(path.parent):
            experiment, outline = placed
            others = (experiment.model, experiment.outlasting(outline))
            found += [other.folder for other in others if other and other is not outline]
            # The experiment's folder changes when a state arrives, whose name cannot be known before.
            found.append(experiment.state.path if experiment.state else path.parent.parent)
        return found


FORMATS = [RayTune()]


def _table(file: File) -> Table | None:
    table = results.find(file.head, file.path) if results.resembles(file.path, file.start) else None
    if (
        table
        and file.path.name not in FILES
        and (file.options.params or any(map(results.is_config_column, table.names)))
    ):
        return None  # A table of many trials, as `get_dataframe` gives it.
    return table


def _has_not_reported(file: File) -> bool:
    """Whether the file stands for a trial without results: its empty result.json, or else its error.txt."""
    path = file.path
    if path.name not in (FILES[0], ERROR_FILE):
        return False
    report = path.with_name(FILES[0])
    if path.name == ERROR_FILE:
        is_covered = report.exists() and not report.stat().st_size
        return failures.is_rays(path) and not is_covered and not has_results(path.parent, file.source.encoding)
    if file.start or has_results(path.parent, file.source.encoding):
        return False
    return path.with_name(PARAMS).exists() or failures.is_rays(path.with_name(ERROR_FILE))


class _Ending(NamedTuple):
    """What the trial's `last` result does not say of itself. `carried` is an earlier reward, if it has none."""

    last: Row
    error: str | None
    stopped_early: bool
    carried: Any


class _Reader:
    """Reads one trial in the light of its experiment."""

    def __init__(self, file: File) -> None:
        self._file, self._options = file, file.options
        self._in_folder = file.path.name in (*FILES, ERROR_FILE)
        self._placed: tuple[Experiment, Outline] | None = None
        if self._in_folder:
            self._placed = place(file.path.parent, file.source.encoding)
        self._state = self._placed[0].state if self._placed else None

    def iterations(self, table: Table) -> list[Run]:
        file, options = self._file, self._options
        params = None if "config" in table.names else results.read_params(file.path)
        names = results.first_metrics(table, file.head)
        reward = self._reward(names)
        ending = self._ending(table, reward) if self._in_folder else None

        def trial(row: Row) -> Trial:
            if not results.is_aligned(row):
                raise wrong("done", "True or False", row["done"])
            config, flat = results.config_of(row, params), results.flat(row | {"config": None})
            known = isinstance(config, dict)
            found = Trial(
                step=flat.get(options.step or ITERATION),
                action=config if known else {},
                reward=_reward_in(flat, reward),
                observation=results.metrics(row),
                extra={name: value for name, value in row.items() if name in BOOKKEEPING}
                | ({} if known or config is None else {"config": config}),
                final=known and row.get("done") is True,
                elapsed_s=tables.seconds(row.get("time_this_iter_s")),  # Not the running total: reports add these up.
                ended_at=tables.nanoseconds(tables.seconds(row.get("timestamp"))),
            )
            if ending and row.get(ITERATION) == ending.last.get(ITERATION) and repr(row) == repr(ending.last):
                _conclude(found, ending, table)
            return found

        own = options.reward or _usual_reward(table, file.head)
        meaning = (own, params is not None and identity.digest(params))
        traits = (*_TRAITS, *(() if isinstance(table, tables.Csv) else (Trait.PREFERRED,)))
        parser = TableParser(f"ray-{table.container}", table, trial, meaning, traits=traits)
        parser.context = identity.digest(repr((reward, ending))).hex()
        self._describe(parser, reward)
        if reward is None or not self._reports(table, reward):
            model = self._placed[0].model if self._placed and reward is None else None
            shown = ", ".join(sorted(model.metrics if model else names)[:12])
            parser.note = (
                f"no {reward or 'known reward'} among its first metrics ({shown}); --reward COLUMN names the reward"
            )
        return tables.runs(self._source(file.path), parser, table)

    def without_results(self) -> list[Run]:
        """A failure is a row of error.txt. That file stops counting as soon as a retry has reported."""
        path, reward, found = self._file.path, self._reward([]), []
        if path.name != ERROR_FILE:
            empty = TableParser("ray-jsonl", tables.JsonLines(), _failed, traits=(*_TRAITS, Trait.PREFERRED))
            found.append(Run(self._source(path)._replace(text=b""), empty))
        if failure := failures.read_failure(path.parent):
            line = values.JsonWriter().write({"config": results.read_params(path), "error": failure.message})
            source = self._source(path.with_name(ERROR_FILE))._replace(text=line + b"\n")
            found.append(Run(source, TableParser("ray-error", tables.JsonLines(), _failed, traits=_TRAITS)))
        for _, parser in found:
            self._describe(parser, reward)
        for _, parser in found[1:]:
            parser.note = None
        return found

    def _source(self, path: Path) -> sources.Source:
        """The files of a trial's folder are one run, so only one of them is used."""
        source, folder = self._file.source, lines.printable(path.parent)
        if path != source.path:
            source = sources.identify(path)
        if not self._in_folder:
            return source
        return source._replace(run_id=identity.run_id("ray", folder), run=Path(folder).name)

    def _reward(self, own_metrics: list[str]) -> str | None:
        model = self._placed[0].model if self._placed else None
        named = self._options.reward or (self._state.metric if self._state else None)
        return named or results.guess_reward(list(model.metrics) if model else own_metrics)

    def _reports(self, table: Table, reward: str) -> bool:
        return reward in table.names or any(reward in results.flat(row) for row in results.rows(table, self._file.head))

    def _describe(self, parser: Parser, reward: str | None) -> None:
        """Give the parser the experiment and its objective. The note is the same for all its trials."""
        options, state = self._options, self._state
        parser.experiment = lines.printable(self._file.path.parent.parent) if self._placed else None
        parser.direction = options.direction or "maximize"
        if reward is None:
            return
        goal = objective(reward, options.direction or (state.direction if state and state.metric == reward else None))
        parser.direction, parser.objectives = goal.direction, (goal,)
        if options.reward or "episode" in reward:
            return
        if not state or not state.metric:
            parser.note = f"{reward} is taken as the reward, to {goal.direction}; --reward and --direction change that"
            if state and not state.is_readable:
                parser.note = f"{lines.printable(state.path)} is damaged or unreadable, so {parser.note}"
        elif goal.assumed:
            parser.note = (
                f"the experiment's metric {reward} is taken as one to {goal.direction}; --direction changes that"
            )

    def _ending(self, table: Table, reward: str | None) -> _Ending | None:
        path, encoding = self._file.path, self._file.source.encoding

        def rows() -> Iterator[Row]:
            return results.rows(table, results.records(path, encoding, table))

        last = results.last_row(path, encoding, table)
        if last is None:
            return None
        failure = failures.read_failure(path.parent)
        lacks_reward = reward is not None and results.flat(last).get(reward) is None
        status = self._state.status_after(last) if self._state and (failure or lacks_reward) else None
        if failure and (status == "ERROR" or (status != "TERMINATED" and not failure.was_overcome(last, rows()))):
            return _Ending(last, failure.message, stopped_early=False, carried=None)
        carried = None
        if lacks_reward and (last.get("done") is True or status == "TERMINATED"):  # As Ray ranks such a trial.
            rewards = (_reward_in(results.flat(row), reward) for row in rows())
            carried = next(iter(deque((value for value in rewards if _is_number(value, table)), 1)), None)
        stopped = self._placed is not None and self._placed[0].outlasting(self._placed[1]) is not None
        return _Ending(last, None, stopped, carried) if stopped or carried is not None else None


def _usual_reward(table: Table, head: list[bytes]) -> str | None:
    """The reward that the file alone suggests. Stored hashes depend on it, so it must never be chosen otherwise."""
    names = set(table.names)
    for row in () if isinstance(table, tables.Csv) else tables.objects(head):
        names |= results.flat(row).keys()
        if not names.isdisjoint(REWARDS):
            break
    return next((name for name in REWARDS if name in names), None)


def _reward_in(flat: Row, reward: str | None) -> Any:
    value = flat.get(reward) if reward else None
    return float("nan") if value == "null" else value  # That is how Ray writes a float32 NaN.


def _is_number(value: Any, table: Table) -> bool:
    try:
        return number(table.number(value, "reward"), "reward") is not None
    except InvalidValueError:
        return False


def _conclude(trial: Trial, ending: _Ending, table: Table) -> None:
    if ending.error:
        trial.status, trial.error, trial.final = "failed", ending.error, False
        if not _is_number(trial.reward, table):  # As a bad line it would take the failure with it.
            trial.reward = None
    if ending.stopped_early:
        trial.extra["stopped_early"], trial.final = True, False
    if ending.carried is not None:
        trial.reward = ending.carried


def _failed(row: Row) -> Trial:
    return Trial(0, row["config"] or {}, None, status="failed", final=False, key="failure", error=row["error"])
