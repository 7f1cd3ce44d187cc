"""The screen of a run of rollouts: its rewards, and all its rollouts with a search of their text."""

from __future__ import annotations

import re
from collections.abc import Iterator

from trajstore.engine import Engine
from trajstore.projection.database import among
from trajstore.query import conversations
from trajstore.query.runs import find_run
from trajstore.report import rollouts
from trajstore.report.question import Question, Record
from trajstore.ui import listings, samples
from trajstore.ui.answers import Asked, Filed, answer, in_file
from trajstore.ui.answers.conversation import LAST_WORDS, transcript
from trajstore.ui.answers.queries import spelled

_MOST_CHARTED = 100
_MOST_STEPS = 200
_REWARDS = """
    WITH
        rewarded AS (SELECT reward FROM rollouts WHERE run_id = $run AND abs(reward) < 1e150 AND NOT retracted),
        bins AS (SELECT min(reward) AS low, (max(reward) - low) / 20 AS width FROM rewarded)
    SELECT
        low + width * if(width > 0, least(floor((reward - low) / width), 19), 0) AS "from", width,
        min(reward) AS lowest, max(reward) AS highest, count(*) AS rollouts, avg(reward) AS mean
    FROM rewarded, bins
    GROUP BY ALL ORDER BY 1
"""
_ROLLOUTS = """
    SELECT
        run, run_id, key, uid, instance, session, step, weight_version, reward, state, reason, time_ns,
        if(session IS NULL, step, NULL) AS training_step, internal.is_retracted(run_id, 'rollout', key) AS retracted
    FROM internal.rollout_items WHERE run_id = $run
"""
_SORTS = {name: name for name in ("uid", "step", "state", "session")} | {
    "group": "instance",
    "version": "weight_version",
    "reward": "if(isnan(reward), NULL, reward)",
}
_IN_ORDER = "training_step, time_ns, uid, key"
_WORDS = f"""
    SELECT key, len(chat) AS turns, {LAST_WORDS} AS text FROM internal.chats WHERE run_id = $run AND key IN {{}}
"""


@answer
def rollout_charts(engine: Engine, asked: Asked) -> Record:
    return _charts(engine, find_run(engine, asked["id"], exact=True).run_id)


@answer
def rollout_table(engine: Engine, asked: Asked) -> Record:
    """`filter` is a phrase, as for `trajstore search`, or the start of a uid."""
    run_id = find_run(engine, asked["id"], exact=True).run_id
    query, parameters = _ROLLOUTS, {"run": run_id}
    if phrase := asked.get("filter"):
        query += f" AND (starts_with(uid, $phrase) OR key IN {among(conversations.holding(engine, phrase, run_id))})"
        parameters["phrase"] = phrase
    found = listings.page(engine, query, parameters, listings.order(asked, _SORTS, _IN_ORDER, last="retracted"), asked)
    _add_words(engine, run_id, found["rows"], phrase)
    return found


def _charts(engine: Engine, run_id: str) -> Record:
    queries = {"steps": rollouts.by_step(_MOST_STEPS), "rewards": _REWARDS}
    shown = {name: spelled(query, {"run": run_id}) for name, query in queries.items()}
    shown["versions"] = spelled(rollouts.VERSIONS, {"runs": [run_id]})
    return {name: engine.records(query, {"run": run_id}) for name, query in queries.items()} | {"queries": shown}


def _add_words(engine: Engine, run_id: str, rows: list[Record], phrase: str | None = None) -> None:
    """Add each rollout's number of `turns` and a `text`: its last answer, or the place where it has the phrase."""
    keys = among([row["key"] for row in rows])
    words = {row["key"]: row for row in engine.records(_WORDS.format(keys), {"run": run_id})} if rows else {}
    excerpts = conversations.excerpts(engine, phrase, run_id, [row["uid"] for row in rows]) if phrase and rows else {}
    for row in rows:
        row.update(words.get(row["key"], {}))
        row["text"] = re.sub(r"\s+", " ", excerpts.get(row["uid"]) or row.get("text") or "")
        row.update({name: listings.cut(row[name], 300) for name in ("instance", "session", "reason")})


@in_file
def _buffers(engine: Engine, question: Question, report: Record) -> Iterator[Filed]:
    def chosen(buffer: Record, size: int) -> list[Record]:
        best_first = f"isfinite(reward) IS NOT TRUE, reward DESC, {_IN_ORDER}"
        query = samples.spread(f"FROM ({_ROLLOUTS}) WHERE NOT retracted", best_first, size)
        rows = listings.exact(engine.records(query, {"run": buffer["run_id"]}))
        _add_words(engine, buffer["run_id"], rows)
        return rows

    def opened(row: Record) -> Filed:
        rollout = conversations.Rollout(*(row[name] for name in conversations.Rollout._fields))
        found = transcript(engine, rollout, Asked(), samples.LONGEST_TEXT)
        return Filed("conversation", {"id": row["uid"], "run": row["run_id"]}, found)

    buffers = sorted(report["buffers"], key=lambda buffer: -buffer["items"])
    for buffer in buffers[:_MOST_CHARTED]:
        yield Filed("rollout_charts", {"id": buffer["run_id"]}, _charts(engine, buffer["run_id"]))
    yield from samples.filed("rollout_table", [(buffer["run_id"], buffer) for buffer in buffers], chosen, opened)
