"""Finding the contested lines that new ones can change, so that a growing file is not resolved again as a whole.

This follows the windows of `internal.current_lines`. A window that is added there needs its counterpart here.
"""

from __future__ import annotations

from collections.abc import Mapping

from trajstore.projection.database import among
from trajstore.projection.draft import Draft

Place = tuple[int, int]  # A line's generation and ordinal.
_ROUNDS = 4  # If rivals still lead to further ones after so many, all contested lines are taken.

_CONTESTED = """
    CREATE OR REPLACE TEMP TABLE contested_lines AS
    SELECT
        source, generation, ordinal, chain, action_digest,
        tail IS NOT NULL AS is_provisional,
        reason IS NULL AND tail IS NULL AS is_sound,
        hash(source, generation, ordinal) AS place,
        hash(source, known.key) AS key,
        hash(source, line_step) AS step,
        known.numbered,
        known.numbered IS TRUE AND known.key IS NOT NULL AS has_own_key,
        known.status
    FROM (
        SELECT *, json_transform(facts, '{{"key": "VARCHAR", "numbered": "BOOLEAN", "status": "VARCHAR"}}') AS known
        FROM {lines} WHERE contested AND source IN {sources}
    )
"""
# A new line can take the role of the last one from any line back to the latest sound one before it.
_LATEST = """
    CREATE OR REPLACE TEMP TABLE latest AS
    FROM contested_lines SEMI JOIN (
        SELECT source AS id, max((generation, ordinal)) FILTER (is_sound AND (generation, ordinal) < (g, o)) AS since
        FROM contested_lines JOIN (VALUES {added}) added(source, g, o) USING (source)
        GROUP BY source
    ) ON source = id AND coalesce((generation, ordinal) >= since, true)
"""
_WIDER = """
    CREATE OR REPLACE TEMP TABLE rivals AS
    FROM contested_lines
    WHERE chain IN (SELECT chain FROM rivals)
        OR key IN (SELECT key FROM rivals)
        OR step IN (SELECT step FROM rivals WHERE numbered)
        OR (numbered AND step IN (SELECT step FROM rivals))
"""
# A running trial is written again at each change. Its records before the latest stay superseded, and only the first of
# them still matters, as it gives the trial its id.
_THINNED = """
    CREATE OR REPLACE TEMP TABLE rivals AS
    SELECT *, is_old AND (generation, ordinal) < max((generation, ordinal)) OVER alike AS stays_superseded
    FROM (
        SELECT *, is_sound AND chain NOT IN (SELECT chain FROM latest)
            AND bool_and(has_own_key) OVER (PARTITION BY key) AS is_old
        FROM rivals
    )
    WINDOW alike AS (PARTITION BY key, step, status, is_old)
    QUALIFY NOT stays_superseded OR (generation, ordinal) = min((generation, ordinal)) OVER alike
"""
# Of a whole version, the rule needs only where it begins, whether all its lines have one action, and which of its
# provisional lines have been replaced.
_CONTEXT = """
    CREATE OR REPLACE TEMP TABLE context AS
    SELECT chain FROM rivals
    UNION
    SELECT chain FROM contested_lines WHERE place IN (
        SELECT unnest(list_concat(
            [arg_min(place, ordinal), arg_min(place, action_digest) FILTER (is_sound)],
            [arg_max(place, action_digest) FILTER (NOT is_provisional)],
            list(place) FILTER (is_provisional)
        ))
        FROM contested_lines SEMI JOIN rivals USING (source, generation)
        GROUP BY source, generation
    )
"""


def find_rivals(draft: Draft, added: Mapping[int, Place]) -> tuple[str, str] | None:
    """Conditions for the lines that may come out differently, and for all that the rule must see to judge those.

    `added` has the earliest place at which each source has got a line. None if the sources have no contested lines.
    """

    def count(query: str) -> int:
        return int(draft.connection.execute(query).fetchall()[0][0])

    names = "source, generation, ordinal, chain, tail, contested, reason, facts, line_step, action_digest"
    if not count(_CONTESTED.format(lines=draft.everywhere("records", names), sources=among(added))):
        return None
    places = ", ".join(f"({source}, {generation}, {ordinal})" for source, (generation, ordinal) in added.items())
    count(_LATEST.format(added=places))
    found = count("CREATE OR REPLACE TEMP TABLE rivals AS FROM latest")
    for _ in range(_ROUNDS):
        if found == (found := count(_WIDER)):
            break
    else:
        count("CREATE OR REPLACE TEMP TABLE rivals AS FROM contested_lines")
    draft.connection.execute(f"{_THINNED}; {_CONTEXT}; DROP TABLE contested_lines; DROP TABLE latest")
    chosen = f"contested AND source IN {among(added)} AND chain IN"
    return f"{chosen} (SELECT chain FROM rivals WHERE NOT stays_superseded)", f"{chosen} (FROM context)"
