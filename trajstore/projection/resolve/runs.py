"""Writing the table `resolved_runs`. It is small, so it has one slot, which is written again when a run changes.

The name of an experiment depends on all runs, so it is settled here, and copied to the trials afterwards.
"""

from __future__ import annotations

from collections.abc import Collection

from trajstore.projection import migrations, slots
from trajstore.projection.database import among
from trajstore.projection.draft import Draft
from trajstore.projection.resolve.rules import Rules

_OWN = ", ".join(name for name in migrations.tables()["resolved_runs"] if name != "experiment")


def resolve_runs(draft: Draft, rules: Rules, runs: Collection[str]) -> set[str]:
    """Returns the runs whose experiment is new, or has another name now."""
    sources, related = rules.related((), runs)
    rules.load_files(sources, related)
    chosen = f"run_id IN {among(runs)}"
    mirrored = f"run_id IN {among(rules.mirrored_in(runs) if sources else ())}"
    rules.load(
        openings=f"{chosen} OR {mirrored}", recordings=f"({chosen} AND outdated) OR {mirrored}", withdrawals=chosen
    )
    rules.load(taggings=chosen, declarations=chosen)
    rules.load(sightings="writer IN (SELECT writer FROM internal.openings)")
    rules.rows(f"CREATE OR REPLACE TEMP TABLE staged AS SELECT {_OWN} FROM internal.run_rules WHERE {chosen}")
    stored = draft.everywhere("resolved_runs", _OWN)
    if missing := _namesakes(draft, rules, stored, chosen) - set(runs):
        return resolve_runs(draft, rules, {*runs, *missing})
    before = f"FROM {stored} WHERE {chosen}"
    if not rules.rows(f"(FROM staged EXCEPT {before}) UNION ALL ({before} EXCEPT FROM staged) LIMIT 1"):
        return set()
    rules.rows(f"INSERT INTO staged FROM {stored} WHERE NOT {chosen}")
    (old,), new = draft.of("runs"), draft.new_slot("runs")
    draft.add(new, "resolved_runs", "FROM internal.with_experiments('staged')")
    now, earlier = (f"SELECT run_id, experiment FROM {draft.readable(slot)}.resolved_runs" for slot in (new, old))
    renamed = {run for run, _ in rules.rows(f"{now} EXCEPT {earlier}")}
    draft.drop(old)
    return renamed


def _namesakes(draft: Draft, rules: Rules, stored: str, chosen: str) -> set[str]:
    """The runs that a save or a log call has started under the name of a chosen run, and all others of those names."""
    started = f"SELECT run_id, run FROM {draft.everywhere('openings')} WHERE kind = 'curve'"
    query = f"""
        WITH started AS ({started}),
            named AS (FROM started UNION ALL SELECT run_id, run FROM staged UNION ALL SELECT run_id, run FROM {stored})
        SELECT run_id FROM named
        WHERE run IN (SELECT run FROM started) AND run IN (SELECT run FROM named WHERE {chosen})
    """
    return {run for (run,) in rules.rows(query)}


def copy_experiments(draft: Draft, rules: Rules, runs: Collection[str]) -> None:
    """Give the trials of these runs the names of their experiments, where those are not the runs' own."""
    chosen, resolved = f"run_id IN {among(runs)}", draft.everywhere("resolved_runs", "run_id, run, experiment")
    if "experiment" not in draft.present and not rules.rows(f"FROM {resolved} WHERE {chosen} AND experiment <> run"):
        return
    wanted = f"(SELECT run_id AS id, nullif(experiment, run) AS wanted FROM {resolved} WHERE {chosen})"
    differs = "run_id = id AND experiment IS DISTINCT FROM wanted"
    for slot in draft.holding("records", f"{chosen} AND EXISTS (FROM {wanted} WHERE {differs})"):
        slot = draft.writable(slot)
        draft.add_columns(slot, "records", {"experiment": "VARCHAR"})
        rules.rows(f"UPDATE {slots.alias(slot)}.records SET experiment = wanted FROM {wanted} WHERE {differs}")
