"""`study.trials_dataframe()` as CSV, JSON Lines or Parquet. It holds no direction."""

from __future__ import annotations

import re

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.optuna import optuna_trials
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.tables import Row, TableParser, Trial
from trajstore.ingest.options import Options

_KNOWN = ("number", "value", "state", "duration", "datetime_start", "datetime_complete")
_DURATION = re.compile(r"(\d{1,6}) days? (\d\d):(\d\d):(\d\d(?:\.\d+)?)")
_MULTI_INDEX = re.compile(rb",?number,values?,(?:\w+,)*params,.*\n,")
_ASSUMED = "the table holds no direction, so minimize, Optuna's default, is assumed; --direction maximize changes it"


def resembles(start: bytes) -> bool:
    return b"params" in start[:4096].lower() and b"number" in start[:4096].lower()


def _objectives(names: list[str]) -> list[str]:
    """With `set_metric_names`, a single objective is `value_<name>`."""
    named = [name for name in names if name.lower().startswith("value_")]
    return [name for name in names if name == "value" or name.lower().startswith("values_")] or named[:1]


def _fits(names: list[str]) -> bool:
    has_params = any(name.lower().startswith("params_") for name in names)
    return has_params and {"number", "state"} <= set(names) and bool(_objectives(names))


def recognise(head: list[bytes], options: Options, container: str | None = None) -> TableParser | None:
    if _MULTI_INDEX.match(b"\n".join(head[:2])):
        raise InvalidValueError("line 2: the header goes on; export the trials again without multi_index=True")
    table = tables.find(head, _fits, _KNOWN.__contains__)
    if table is None:
        return None
    objectives = _objectives(table.names)
    if options.reward in table.names:
        objectives = list(dict.fromkeys([options.reward, *objectives]))
    elif options.reward is not None:
        raise InvalidValueError(f"no column {options.reward!r}; the objectives are {', '.join(objectives)}")

    def is_waiting(line: bytes) -> bool:
        """It has no start yet, by which it would be known again once it runs."""
        try:
            return b"WAITING" in line.upper() and optuna_trials.state(table.row(line)) == "WAITING"
        except InvalidValueError:
            return False

    def trial(row: Row) -> Trial:
        row = {name: value for name, value in row.items() if value is not None}  # JSON's way to leave a cell empty.
        groups = {
            group: {
                name[len(group) + 1 :]: value for name, value in row.items() if name.lower().startswith(f"{group}_")
            }
            for group in ("params", "user_attrs", "system_attrs")
        }
        fields = {name: row[name] for name in _KNOWN if name in row and name != "duration"} | groups
        if match := _DURATION.fullmatch(str(row.get("duration"))):
            days, hours, minutes, seconds = map(float, match.groups())
            fields["duration"] = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        if any(name in row for name in objectives):
            fields["values"] = {name: row.get(name) for name in objectives}
        found = optuna_trials.trial(fields)
        used = (*_KNOWN, *objectives)
        others = {k: v for k, v in row.items() if k not in used and not k.lower().startswith(tuple(groups))}
        found.extra |= {"columns": others} if others else {}
        return found

    notes = [] if options.direction else [_ASSUMED]
    if objectives[1:] and not options.reward:
        notes.append(f"of its {len(objectives)} objectives {objectives[0]} is the reward; --reward changes that")
    return TableParser(
        f"optuna-{container or table.container}",
        table,
        trial,
        direction=options.direction or "minimize",
        note=". Also, ".join(notes) or None,
        skip=is_waiting,
    )
