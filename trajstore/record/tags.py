"""Tagging runs, noting something about them, and moving them to another experiment. The history keeps every change."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from trajstore import credentials, values
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError
from trajstore.events import RunTagged
from trajstore.log import clock
from trajstore.projection.database import among
from trajstore.record.retraction import login
from trajstore.record.trial_values import label


def tag(engine: Engine, run_ids: Collection[str], tags: Mapping[str, object], note: str | None) -> None:
    """A tag whose value is None is removed, and so is the note if it is empty."""
    changes: dict[str | None, object] = {}
    for key, value in tags.items():
        if "=" in (name := label(key, "a tag's key")):
            raise InvalidValueError(f"a tag's key must not have = in it, got {key!r}")
        given = label(value, "the experiment") if name == "experiment" and value is not None else value
        text = values.to_json({name: values.plain(given, name)})
        changes[name] = values.from_json(credentials.mask_json(text)).popitem()[1]
    if note is not None:
        changes[None] = None if note == "" else credentials.mask_text(label(note, "the note"))
    ((last_ns,),) = engine.rows(f"SELECT max(time_ns) FROM internal.taggings WHERE run_id IN {among(run_ids)}")
    now, author = clock.after(last_ns), login()
    texts = {key: None if value is None else values.to_json(value) for key, value in changes.items()}
    engine.writer.append(
        [
            RunTagged(time_ns=now, run_id=run_id, key=key, value=text, author=author)
            for run_id in run_ids
            for key, text in texts.items()
        ]
    )
    engine.projection.refresh()  # So that an open shell shows it.
