"""Roles as data: which actions each role may take, and how each scales and clamps the raw reward."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from trajstore import identity, values
from trajstore.errors import InvalidValueError, reason

RolesLike = Mapping[str, Any] | str | os.PathLike[str]


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    scale: float = 1.0
    min: float | None = None
    max: float | None = None


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    roles: dict[str, dict[str, Rule]]
    action_field: str | None = None


class Roles:
    """A table of roles, read from a mapping or from a JSON file that holds one.

    An example is `{"action_field": "type", "roles": {"scout": {"look": {"scale": 0.5, "min": 0}}}}`. `action_field` is
    the key that holds an action's name. Without it, or if the action is not a mapping, the action itself is the name.
    """

    def __init__(self, table: RolesLike) -> None:
        where = "roles" if isinstance(table, Mapping) else os.fspath(table)
        try:
            text = values.to_json(values.plain(table, tags=False)) if isinstance(table, Mapping) else None
            content = json.loads(text or Path(where).read_bytes())  # Going through JSON turns a key such as 0 into "0".
            self._table = msgspec.convert(content, _Table)
        except msgspec.ValidationError as error:
            shape = '{"roles": {ROLE: {ACTION: {"scale": 1, "min": 0, "max": 1}}}}'
            raise InvalidValueError(f"{where}: {error}; a roles table has the shape {shape}") from None
        except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise InvalidValueError(f"{where}: {reason(error)}") from None
        if "" in self._table.roles:
            raise InvalidValueError(f"{where}: a role has no name")
        if not self._table.roles:
            raise InvalidValueError(f"{where}: it declares no role")
        for role, actions in self._table.roles.items():
            for action, rule in actions.items():
                low, high = -math.inf if rule.min is None else rule.min, math.inf if rule.max is None else rule.max
                if not (math.isfinite(rule.scale) and low <= high):
                    raise InvalidValueError(f"{where}: {role}.{action} needs a finite scale, and min at most max")
        spec = msgspec.to_builtins(self._table)
        self.spec = values.to_json(spec)
        self.id = identity.digest(spec)[:8].hex()
        self.names = list(self._table.roles)

    def action_name(self, action: Any) -> str:
        """The name of a plain action. This must agree with the SQL macro `internal.action_name`."""
        if isinstance(action, dict) and self._table.action_field is not None:
            action = action.get(self._table.action_field)
        return action if isinstance(action, str) else values.to_json(action)

    def refusal(self, role: str | None, action: Any) -> str | None:
        """Why the role may not take this plain action, or None if it may."""
        allowed = self._table.roles.get(role or "")
        if allowed is None:
            return f"{role!r} is not a role; the roles are {', '.join(self.names)}"
        name = self.action_name(action)
        return None if name in allowed else f"{role} may not take {name!r}; it may take {', '.join(sorted(allowed))}"

    def credit(self, role: str, action: Any, reward: float) -> float:
        """The scaled and clamped reward for an allowed action. This must agree with the SQL macro `internal.credit`."""
        rule = self._table.roles[role][self.action_name(action)]
        value = reward * rule.scale
        if rule.min is not None and value < rule.min:
            return rule.min
        return rule.max if rule.max is not None and value > rule.max else value
