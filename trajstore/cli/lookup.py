"""`trajstore lookup`."""

from __future__ import annotations

from typing import Annotated

import typer

from trajstore.cli.app import FormatOption, LabelOption, StoreOption, app, labels_of, opened, store_path
from trajstore.cli.cache_options import (
    ActionOption,
    EnvParamsOption,
    MaxAgeOption,
    MinSamplesOption,
    ReuseFailuresOption,
    json_object,
)
from trajstore.cli.output import Format, print_record, tell
from trajstore.errors import NotFoundError


@app.command()
def lookup(
    context: typer.Context,
    action: ActionOption,
    env_params: EnvParamsOption = "{}",
    scope: Annotated[str | None, typer.Option(metavar="S", help="The scope to look in.")] = None,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Look in the scope of this run.")] = None,
    label: LabelOption = None,
    max_age: MaxAgeOption = None,
    min_samples: MinSamplesOption = 1,
    reuse_failures: ReuseFailuresOption = False,
    form: FormatOption = Format.table,
    store: StoreOption = None,
) -> None:
    """Look a trial up in the cache. A miss exits 1 and says why.

    In a CloudAI run's scope, any run's result of the same job is a hit. Without --scope or --run, the trial is found
    if exactly one scope has it.
    """
    from trajstore.labels import labelled
    from trajstore.log.layout import Layout
    from trajstore.query.cache.lookup import lookup as look_up
    from trajstore.query.cache.policy import CachePolicy
    from trajstore.query.runs import find_run

    if scope is not None and run is not None:
        raise typer.BadParameter("give --scope or --run, not both")
    if label and scope is None:
        raise typer.BadParameter("it goes with --scope; a run's scope has the run's labels", param_hint="--label")
    asked = json_object(action, "--action"), json_object(env_params, "--env-params")
    if not Layout(path := store_path(context, store)).exists():
        raise NotFoundError(f"there is no store at {path}, so nothing was looked up; give --store DIR")
    with opened(context, store) as engine:
        scope = find_run(engine, run).scope if run is not None else scope and labelled(scope, labels_of(label))
        found = look_up(engine, *asked, scope, CachePolicy(True, min_samples, max_age, reuse_failures))
    if len(found.hits) > 1:
        listed = "".join(f"\n  {hit['scope']}  (reward {hit['reward']} in {hit['run']})" for hit in found.hits)
        tell(f"error: {len(found.hits)} scopes have this trial; choose one with --scope or --run:{listed}")
        raise typer.Exit(2)
    if found.hits:
        print_record({"hit": True, **found.hits[0]}, form)
        for reason in found.reasons:
            tell(f"note: {reason}")
        return
    tell("miss" + "".join(f"\n  {reason}" for reason in found.reasons))
    if form is not Format.table:
        explanation = {"reasons": found.reasons, "other_scopes": found.other_scopes, "nearest": found.nearest}
        print_record({"hit": False, "identity": found.identity, **explanation}, form)
    raise typer.Exit(1)
