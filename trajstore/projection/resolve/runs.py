"""Writing the table `resolved_runs`. It is small, so it has one slot, which is written again when a run changes."""

from __future__ import annotations

from collections.abc import Collection

from trajstore.projection.database import among
from trajstore.projection.draft import Draft
from trajstore.projection.resolve.rules import Rules


def resolve_runs(draft: Draft, rules: Rules, runs: Collection[str]) -> None:
    sources, related = rules.related((), runs)
    rules.load_files(sources, related)
    chosen = f"run_id IN {among(runs)}"
    mirrored = f"run_id IN {among(rules.mirrored_in(runs) if sources else ())}"
    rules.load(
        openings=f"{chosen} OR {mirrored}", recordings=f"({chosen} AND outdated) OR {mirrored}", withdrawals=chosen
    )
    rules.load(sightings="writer IN (SELECT writer FROM internal.openings)")
    rules.rows(f"CREATE OR REPLACE TEMP TABLE staged AS FROM internal.run_rules WHERE {chosen}")
    stored = draft.everywhere("resolved_runs")
    before = f"FROM {stored} WHERE {chosen}"
    if rules.rows(f"(FROM staged EXCEPT {before}) UNION ALL ({before} EXCEPT FROM staged) LIMIT 1"):
        (old,) = draft.of("runs")
        draft.add(draft.new_slot("runs"), "resolved_runs", f"FROM {stored} WHERE NOT {chosen} UNION ALL FROM staged")
        draft.drop(old)
