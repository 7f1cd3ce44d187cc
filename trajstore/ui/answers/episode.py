"""The screen of one episode: a stretch of its calls, with their images or messages, and its return over time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trajstore import values
from trajstore.engine import Engine
from trajstore.errors import NotFoundError, TrajstoreError
from trajstore.query.database import sql_file
from trajstore.query.episodes import changes, find_episode
from trajstore.report.question import Record
from trajstore.text.dotted import leaves
from trajstore.ui import listings, samples, turns
from trajstore.ui.answers import Asked, answer
from trajstore.ui.answers.queries import spelled

ENDING = """CASE
    WHEN NOT finished THEN 'unfinished' WHEN terminated THEN 'terminated' WHEN truncated THEN 'truncated' ELSE 'unknown'
END"""
_PAGE_CALLS = 50
_LONGEST_VALUE = 600
_IMAGE_BYTES, _IMAGE_BYTES_IN_FILE = 2_000_000, 150_000


@answer
def episode(engine: Engine, asked: Asked) -> Record:
    """`id` may be the start of an id. `from` is the position of the first call to show."""
    name = asked["id"]
    if (episode_id := find_episode(engine, name)) is None:
        raise NotFoundError(f"no episode has the id {name!r}")
    return timeline(engine, episode_id, asked.count("from"), in_full=True)


def timeline(engine: Engine, episode_id: str, start: int, *, in_full: bool) -> Record:
    key = {"episode": int.from_bytes(bytes.fromhex(episode_id), signed=True)}
    (facts,) = listings.exact(engine.records(sql_file("episode_facts", __file__).format(ending=ENDING), key))
    metadata = listings.parsed(facts["metadata"])
    facts["metadata"] = listings.fields(dict(leaves(metadata)) if type(metadata) is dict else metadata, 200)
    progress = sql_file("episode_returns", __file__).partition("\n")[2]
    first = start or -1  # Position -1 has the first observation.
    rows = engine.records(sql_file("episode_calls", __file__), key | {"first": first, "end": start + _PAGE_CALLS})
    calls = _calls(rows, listings.LONGEST_TEXT if in_full else samples.LONGEST_TEXT)
    shown = []
    room, problem = _IMAGE_BYTES if in_full else _IMAGE_BYTES_IN_FILE, None
    images = _images(engine, rows)
    for call in calls:
        try:
            call["images"] = next(images, [])
        except TrajstoreError as error:  # NumPy is missing, or the log is damaged.
            call["images"], problem = [], f"Images are not shown: {error}."
        drawn = {image["name"] for image in call["images"]}
        call["saw"] = [field for field in call["saw"] if field[0] not in drawn]
        shown.append(call)
        room -= sum(len(frame) for image in call["images"] for frame in image["frames"])
        if room < 0 and call["position"] >= 0:  # The next page goes on from here.
            break
    return facts | {
        "rows": shown,
        "page_calls": _PAGE_CALLS,
        "problem": problem,
        "roles": engine.records(progress, key),
        "query": spelled(progress, key),
    }


def _calls(rows: Sequence[Record], longest: int) -> Iterator[Record]:
    kept = ("position", "step", "agent", "reward", "raw_reward", "terminated", "truncated")
    for row, seen in zip(listings.exact(rows), changes(row["observation"] for row in rows), strict=True):
        call = {name: row[name] for name in kept} | {"rejection": listings.cut(row["rejection"], longest)}
        action, info = listings.parsed(row["action"]), listings.parsed(row["info"])
        if row["message"] is not None:
            call["turns"] = _turns(row, longest)
            action = {name: value for name, value in action.items() if name not in ("message", "tool_calls")}
            info = _without(info, "reasoning_content")
            seen = _without(listings.parsed(row["observation"]), "results")
        parts = {"action": action, "saw": seen, "info": info}
        yield call | {name: listings.fields(value, _LONGEST_VALUE) for name, value in parts.items()}


def _without(value: object, name: str) -> object:
    return {key: item for key, item in value.items() if key != name} if isinstance(value, dict) else value


def _turns(row: Record, longest: int) -> list[Record]:
    """A step of an agent's trajectory: its message, and the results that it got. They are paired as in `tool_calls`."""
    place = {"position": row["position"], "reasoning": None, "tool_call_id": None}
    results = [place | {"role": "tool"} | result for result in row["results"] or ()]
    answers = {result["tool_call_id"]: result["content"] for result in reversed(results) if result["tool_call_id"]}
    calls = [place | call | {"result": answers.get(call["tool_call_id"])} for call in row["calls"] or ()]
    said = place | {"role": row["agent"], "content": row["message"], "reasoning": row["reasoning"]}
    return turns.shown([said, *results], calls, longest)


def _images(engine: Engine, rows: Sequence[Record]) -> Iterator[list[Record]]:
    """The images of each call. The tables hold only a large array's shape, so its values are read from the log."""
    wanted = [any(sign in (row["observation"] or "") for sign in ('"__array__"', "[[")) for row in rows]
    if not any(wanted):
        return
    from trajstore.query.readback.exact import Call, ExactValues
    from trajstore.ui.pictures import pictures

    exact = ExactValues(engine)
    for row, is_wanted in zip(rows, wanted, strict=True):
        call = Call._make(map(row.get, Call._fields))
        yield pictures(values.unpack(exact.packed([call], "observation")[0])) if is_wanted else []
