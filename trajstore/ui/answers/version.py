"""What tells an open page that the store has changed."""

from __future__ import annotations

from trajstore.engine import Engine
from trajstore.ui.answers import Asked, answer


@answer
def version(engine: Engine, asked: Asked) -> str:
    tables = engine.projection.refresh()
    return f"{tables.version.store_id} {tables.version.number}"
