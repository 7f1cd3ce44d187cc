"""The options of the commands that look a job up in the cache."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from trajstore.errors import InvalidValueError


def _seconds(text: str) -> float:
    from trajstore.query.cache.policy import parse_duration

    try:
        return parse_duration(text)
    except InvalidValueError as error:
        raise typer.BadParameter(str(error)) from None


ActionOption = Annotated[str, typer.Option("--action", metavar="JSON", help="The whole action.")]
EnvParamsOption = Annotated[str, typer.Option("--env-params", metavar="JSON", help="The sampled environment values.")]
MaxAgeOption = Annotated[
    float | None,
    typer.Option(
        "--max-age", metavar="AGE", parser=_seconds, help="Ignore older results. In seconds, or like 30m, 12h, 7d."
    ),
]
MinSamplesOption = Annotated[
    int, typer.Option("--min-samples", metavar="N", min=1, help="Reuse a result only once the job has run N times.")
]
ReuseFailuresOption = Annotated[
    bool, typer.Option("--reuse-failures", help="Reuse a stored failure instead of running the job again.")
]


def json_value(text: str, option: str) -> Any:
    from trajstore import values
    from trajstore.text.literals import parse_literal

    try:
        return values.plain(parse_literal(text))
    except InvalidValueError as error:
        raise typer.BadParameter(f"not JSON: {error}", param_hint=option) from None


def json_object(text: str, option: str) -> dict[str, Any]:
    value = json_value(text, option)
    if not isinstance(value, dict):
        raise typer.BadParameter("""expected a JSON object, such as '{"tp": 4}'""", param_hint=option)
    return value
