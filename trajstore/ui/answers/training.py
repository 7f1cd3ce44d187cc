"""The screen of a run or an experiment of episodes or curves: its queries, episodes and saved files."""

from __future__ import annotations

from collections.abc import Iterator

from trajstore.engine import Engine
from trajstore.projection.database import among
from trajstore.query.runs import PREFIX, choose
from trajstore.report import episodes
from trajstore.report.question import Question, Record
from trajstore.report.selection import of_kind
from trajstore.ui import listings, samples
from trajstore.ui.answers import Asked, Filed, answer, in_file
from trajstore.ui.answers.episode import ENDING, timeline
from trajstore.ui.answers.queries import spelled

_EPISODES = f"""
    SELECT episode_id, run, run_id, position, seed, steps, {ENDING} AS ending, total_reward, joint_reward, retracted
    FROM episodes WHERE run_id IN {{}}
"""
_EPISODE_SORTS = {name: name for name in ("run", "seed", "steps", "ending")} | {
    "episode": "position",
    "id": "episode_id",
    "total reward": "if(isnan(total_reward), NULL, total_reward)",
    "joint reward": "if(isnan(joint_reward), NULL, joint_reward)",
}
_IN_ORDER = "run, run_id, position, episode_id"
_BEST_FIRST = f"ending = 'unfinished', isfinite(joint_reward) IS NOT TRUE, joint_reward DESC, {_IN_ORDER}"
_FILES = """
    SELECT run_id, run, name, step, size, hash, is_folder, retracted, strftime(saved_at, '%Y-%m-%d %H:%M:%S') AS saved
    FROM artifacts WHERE run_id IN {}
"""
_FILE_SORTS = {name: name for name in ("run", "name", "step", "size", "hash")} | {"saved (UTC)": "saved"}
_NEWEST_FIRST = "saved DESC, step DESC, name, run_id, hash"


@answer
def training(engine: Engine, asked: Asked) -> Record:
    return _queries([run.run_id for run in choose(engine, [asked["id"]])[0].runs if run.kind == "episodes"])


@answer
def episode_table(engine: Engine, asked: Asked) -> Record:
    ordered = listings.order(asked, _EPISODE_SORTS, _IN_ORDER, last="retracted")
    return listings.page(engine, _EPISODES.format(_chosen(engine, asked)), {}, ordered, asked)


@answer
def saved_files(engine: Engine, asked: Asked) -> Record:
    ordered = listings.order(asked, _FILE_SORTS, _NEWEST_FIRST)
    return listings.page(engine, _FILES.format(_chosen(engine, asked)), {}, ordered, asked)


def _chosen(engine: Engine, asked: Asked) -> str:
    return among([run.run_id for run in choose(engine, [asked["id"]])[0].runs])


def _queries(run_ids: list[str]) -> Record:
    return {name: spelled(query, {"runs": ",".join(run_ids)}) for name, query in episodes.queries().items()}


def _id(entry: Record) -> str:
    """As `trainingId` in training.js."""
    return str(entry["run_ids"][0] if len(entry["runs"]) == 1 else PREFIX + entry["experiment"])


@in_file
def _trainings(engine: Engine, question: Question, report: Record) -> Iterator[Filed]:
    def chosen(entry: Record, size: int) -> list[Record]:
        query = _EPISODES.format(among(entry["run_ids"])) + " AND NOT retracted"
        return listings.exact(engine.records(samples.spread(query, _BEST_FIRST, size)))

    def opened(row: Record) -> Filed:
        return Filed("episode", {"id": row["episode_id"]}, timeline(engine, row["episode_id"], 0, in_full=False))

    played = sorted(of_kind(report["experiments"], "episodes"), key=lambda entry: -entry["steps"])
    yield from (Filed("training", {"id": _id(entry)}, _queries(entry["run_ids"])) for entry in played)
    yield from samples.filed("episode_table", [(_id(entry), entry) for entry in played], chosen, opened)


@in_file
def _newest_files(engine: Engine, question: Question, report: Record) -> Iterator[Filed]:
    owners = {
        _id(entry): list({run_id for part in (entry, *entry["curves"]) for run_id in part["run_ids"]})
        for entry in report["experiments"]
        if entry["kind"] in ("episodes", "curve")
    }
    owners |= {buffer["run_id"]: [buffer["run_id"]] for buffer in report["buffers"]}
    saving = {run_id for (run_id,) in engine.rows("SELECT DISTINCT run_id FROM artifacts")} if owners else set()
    for key, run_ids in owners.items():
        if saving.intersection(run_ids):
            newest = listings.page(engine, _FILES.format(among(run_ids)), {}, _NEWEST_FIRST, Asked())
            yield Filed("saved_files", {"id": key}, newest)
