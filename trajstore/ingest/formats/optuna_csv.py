"""`study.trials_dataframe().to_csv(...)`, which holds no direction."""

from __future__ import annotations

import re

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats import optuna_trials, tables
from trajstore.ingest.formats.tables import Row, TableParser, Trial
from trajstore.ingest.options import Options

_KNOWN = ("number", "value", "state", "duration", "datetime_start", "datetime_complete")
_DURATION = re.compile(r"(\d{1,6}) days? (\d\d):(\d\d):(\d\d(?:\.\d+)?)")
_ASSUMED = (
    "an Optuna CSV holds no direction, so minimize, Optuna's default, is assumed; --direction maximize changes it"
)


def resembles(start: bytes) -> bool:
    return b"params" in start[:4096].lower() and b"number" in start[:4096].lower()


def _is_objective(name: str) -> bool:
    return name == "value" or name.startswith("values_")


def _fits(names: list[str]) -> bool:
    has_params = any(name.lower().startswith("params_") for name in names)
    return has_params and {"number", "state"} <= set(names) and any(map(_is_objective, names))


def recognise(head: list[bytes], options: Options) -> TableParser | None:
    table = tables.find(head, _fits, _KNOWN.__contains__)
    if not isinstance(table, tables.Csv):
        return None
    objectives = list(filter(_is_objective, table.names))
    if options.reward in table.names:
        objectives = list(dict.fromkeys([options.reward, *objectives]))
    elif options.reward is not None:
        raise InvalidValueError(f"no column {options.reward!r}; the objectives are {', '.join(objectives)}")

    def trial(row: Row) -> Trial:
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

    note = None if options.direction else _ASSUMED
    return TableParser("optuna-csv", table, trial, direction=options.direction or "minimize", note=note)
