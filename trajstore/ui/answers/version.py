"""What tells an open page that the store has changed, or who is at work in it."""

from __future__ import annotations

import hashlib

from trajstore.engine import Engine
from trajstore.ui import activity
from trajstore.ui.answers import Asked, answer


@answer
def version(engine: Engine, asked: Asked) -> str:
    tables = engine.projection.refresh()
    working = sorted(map(repr, activity.writers(engine) + activity.claims(engine)))
    return f"{tables.version.store_id} {tables.version.number} {hashlib.sha256(repr(working).encode()).hexdigest()}"
