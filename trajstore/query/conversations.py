"""Finding conversations: a rollout by its uid, and turns by a phrase."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from trajstore import values
from trajstore.errors import NotFoundError
from trajstore.projection.database import among, literal
from trajstore.query.database import Database, sql_file
from trajstore.query.runs import Run, select_runs

HIT_COLUMNS = ("run", "uid", "position", "role", "excerpt", "run_id", "kind", "retracted")
_LISTED = 20
_WORD = re.compile("[A-Za-z0-9]+")
_MOST_WORDS = 4
_FEW = 5000  # Up to this many likely rollouts are listed by key, so that only they are parsed.
_MARGIN = 40  # The characters on each side of a phrase in its excerpt.


class Rollout(NamedTuple):
    uid: str
    run: str
    run_id: str
    key: str


class Hits(NamedTuple):
    """`rows` are the first of `total` turns. `hidden` more are in retracted conversations."""

    rows: list[dict[str, Any]]
    total: int
    hidden: int


def named_exactly(database: Database, name: str, within: str | None, tags: Sequence[str]) -> list[Rollout]:
    """The rollouts whose uid is `name`. There are none if a run or an experiment has exactly that name.

    If `within` names a run, only that run is searched, the start of a uid is enough, and no match is an error.
    """
    if within is not None:
        if found := find(database, name, select_runs(database, [within], tags)):
            return found
        raise NotFoundError(f"no uid in {within!r} starts with {name!r}; `trajstore show RUN` lists them")
    runs = select_runs(database, (), tags)
    if any(name in (run.run_id, run.run, run.experiment) for run in runs):
        return []
    return find(database, name, runs, exact=True)


def find(database: Database, uid: str, runs: Sequence[Run], *, exact: bool = False) -> list[Rollout]:
    """The rollout with this uid, or else the only one whose uid starts so. Raises NotFoundError if there are several.

    The list is empty if there is none. It has two if one run has both the uids 1 and "1", which are typed alike.
    """
    ids = [run.run_id for run in runs if run.kind == "rollouts"]
    if not ids or not uid:
        return []
    uid = values.storable(uid)
    query = f"""
        SELECT {", ".join(Rollout._fields)} FROM internal.rollout_items
        WHERE run_id IN {among(ids)} AND {"uid = $1" if exact else "starts_with(uid, $1)"}
        ORDER BY uid <> $1, uid, run, run_id, key LIMIT {_LISTED + 1}
    """
    found = [Rollout(*row) for row in database.rows(query, [uid])]
    found = [rollout for rollout in found if rollout.uid == uid] or found
    if len({(rollout.run_id, rollout.uid) for rollout in found}) > 1:
        is_one_uid = len({rollout.uid for rollout in found}) == 1
        listed = "".join(f"\n  {one.uid}  {one.run}  {one.run_id}" for one in found[:_LISTED])
        advice = "is in several runs; choose one with --run" if is_one_uid else "starts several uids; give more of it"
        raise NotFoundError(f"{uid!r} {advice}:{listed}" + "\n  and more" * (len(found) > _LISTED))
    return found


def search(
    database: Database, phrase: str, runs: Sequence[Run], roles: Sequence[str], limit: int | None, *, retracted: bool
) -> Hits:
    """The turns whose text, thoughts or tool calls hold the phrase, in any case and either Unicode spelling."""
    chosen = f"run_id IN {among([run.run_id for run in runs if run.kind in ('rollouts', 'episodes')])}"
    if roles:
        chosen += f" AND lower(role) IN {among([values.storable(role).lower() for role in roles])}"
    return _hits(database, phrase, chosen, limit, retracted=retracted)


def holding(database: Database, phrase: str, run_id: str) -> list[str]:
    """The keys of the run's rollouts in which `search` finds the phrase."""
    chosen = f"run_id = {literal(run_id)}"
    # Plain words stand in the JSON as they do in the text, and looking for them there is far faster than parsing it.
    if words := sorted(_WORD.findall(_normal(phrase)), key=len)[-_MOST_WORDS:]:
        likely = "".join(f" AND regexp_matches(coalesce(readable, item), '(?i){word}')" for word in reversed(words))
        keys = database.rows(f"SELECT key FROM internal.rollout_items WHERE {chosen}{likely} LIMIT {_FEW + 1}")
        chosen += f" AND key IN ({', '.join(literal(key) for (key,) in keys) or 'NULL'})" * (len(keys) <= _FEW)
    text = "nfc_normalize(concat_ws(chr(10), reasoning, nullif(content, ''), calls))"
    query = f"SELECT DISTINCT key FROM internal.rollout_turns WHERE {chosen} AND regexp_matches({text}, ?)"
    return [key for (key,) in database.rows(query, [_pattern(phrase)])]


def excerpts(database: Database, phrase: str, run_id: str, uids: Sequence[str]) -> dict[str, str]:
    """The text around the phrase's first occurrence in each of these rollouts."""
    hits = _hits(database, phrase, f"run_id = {literal(run_id)} AND uid IN {among(uids)}", None, retracted=True)
    return {row["uid"]: row["excerpt"] for row in reversed(hits.rows)}


def _normal(phrase: str) -> str:
    return unicodedata.normalize("NFC", values.storable(phrase))


def _pattern(phrase: str) -> str:
    return "(?i)" + "".join(f"\\x{{{ord(char):x}}}" for char in _normal(phrase))


def _hits(database: Database, phrase: str, chosen: str, limit: int | None, *, retracted: bool) -> Hits:
    parameters = {
        "pattern": _pattern(phrase),
        "phrase": _normal(phrase),
        "margin": _MARGIN,
        "with_retracted": retracted,
        "most": 1 if limit == 0 else limit,  # The counts come with a row.
    }
    rows = database.records(sql_file("search").format(chosen=chosen), parameters)
    hidden = rows[0]["retracted_turns"] if rows and not retracted else 0
    total = rows[0]["turns"] - hidden if rows else 0
    return Hits(rows[:total][:limit], total, hidden)
