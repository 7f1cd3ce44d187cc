"""The screen of one rollout: its turns, and the group that an export compares it in."""

from __future__ import annotations

from trajstore.engine import Engine
from trajstore.errors import NotFoundError
from trajstore.export import samples
from trajstore.query import conversations
from trajstore.query.conversations import Rollout
from trajstore.query.database import sql_file
from trajstore.query.runs import select_runs
from trajstore.report.question import Record
from trajstore.ui import listings, turns
from trajstore.ui.answers import Asked, answer

# The start of the last answer in the list of messages `chat`.
LAST_WORDS = """
    left(internal.content_text(list_filter(chat, lambda turn: (turn ->> 'role') = 'assistant')[-1] -> 'content'), 200)
"""
_PAGE_TURNS = 100
_LONGEST_VALUE = 1000
_TURNS = f"""
    SELECT position, role, content, reasoning, tool_call_id FROM internal.rollout_turns
    WHERE run_id = $run_id AND key = $key AND position >= $first AND position < $first + {_PAGE_TURNS} ORDER BY position
"""
_CALLS = f"""
    SELECT
        position, tool_call_id, function_name, arguments,
        if(result IS NULL, NULL, internal.content_text(result)) AS result
    FROM internal.rollout_calls
    WHERE run_id = $run_id AND key = $key AND position >= $first AND position < $first + {_PAGE_TURNS}
    ORDER BY position, place
"""
_GROUP = f"""
    SELECT * EXCLUDE (item, chat, place), {LAST_WORDS} AS text
    FROM (
        SELECT *, json_extract(item, '$.messages[*]') AS chat
        FROM (
            SELECT
                uid, reward, left_out, item, count(*) OVER () AS total,
                avg(reward) FILTER (left_out IS NULL AND abs(reward) < 1e150) OVER () AS mean,
                row_number() OVER (
                    ORDER BY left_out IS NOT NULL, isfinite(reward) IS NOT TRUE, reward DESC, thread, uid
                ) AS place
            FROM ({{members}}) ORDER BY place {{limits}}
        )
    )
    ORDER BY place
"""


@answer
def conversation(engine: Engine, asked: Asked) -> Record:
    """`id` is a uid or its start. `from` is the first turn to show, and `page` the page of the group.

    One run can have both the uids 1 and "1". `twin` then chooses between them.
    """
    runs = select_runs(engine, [asked["run"]] if "run" in asked else [], exact=True)
    if not (found := conversations.find(engine, asked["id"], runs)):
        raise NotFoundError(f"no rollout{' of this run' * ('run' in asked)} has the uid {asked['id']!r}")
    rollout = found[asked.count("twin") % len(found)]
    return transcript(engine, rollout, asked, listings.LONGEST_TEXT) | {"has_twin": len(found) > 1}


def transcript(engine: Engine, rollout: Rollout, asked: Asked, longest: int) -> Record:
    key, first = {"run_id": rollout.run_id, "key": rollout.key}, asked.count("from")
    (facts,) = listings.exact(engine.records(sql_file("rollout_facts"), key))
    item = listings.parsed(facts.pop("item"))
    item = item if type(item) is dict else {}
    extra = item["extra_info"] if type(item.get("extra_info")) is dict else {}
    extra = {name: value for name, value in extra.items() if name not in ("messages", "prompt", "weight_version")}
    said = engine.records(_TURNS, key | {"first": first})
    calls = engine.records(_CALLS, key | {"first": first})
    members = samples.group_query(engine, rollout.run_id, rollout.key)
    return facts | {
        "written_at": facts["written_at"] and f"{facts['written_at']:%Y-%m-%d %H:%M:%S}",
        "extra": listings.fields({k: v for k, v in extra.items() if v not in (None, {}, [])}, _LONGEST_VALUE),
        "turns": turns.shown(said, calls, longest),
        "turn_count": len(item["messages"]) if type(item.get("messages")) is list else 0,
        "page_turns": _PAGE_TURNS,
        "group": engine.records(_GROUP.format(members=members, limits=listings.limits(asked))),
    }
