"""A server's settings, and the check that it is not opened to a network by accident."""

from __future__ import annotations

import ipaddress
import math
import re
from dataclasses import dataclass, field, fields
from pathlib import Path

from trajstore import values
from trajstore.errors import InvalidValueError

_TOKEN = re.compile(r"[A-Za-z0-9_~-][A-Za-z0-9._~-]{15,}")
_SECRET = ("token", "on_start", "environment")  # A command line or an environment may hold keys too.


@dataclass(frozen=True, kw_only=True)
class Settings:
    run: str | None = None
    host: str = "127.0.0.1"
    port: int = 8889
    group_size: int | None = None
    batch_groups: int | None = None
    whole_batches: bool = False
    sessions: bool = False
    ack: bool = False
    off_by_n: int | None = None
    dapo: bool = False
    expire_after: float = 0
    database: Path | None = None
    no_auth: bool = False
    token: str | None = field(default=None, repr=False)
    on_start: str | None = field(default=None, repr=False)
    environment: dict[str, str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.token is not None and not _TOKEN.fullmatch(self.token):
            raise InvalidValueError("the token must be at least 16 letters, digits or any of . _ ~ -, to fit in a URL")
        if not (is_loopback(self.host) or self.token or self.no_auth):
            raise InvalidValueError(
                f"other machines could reach {self.host!r}, and read or feed the trainer's data; "
                "set TRAJSTORE_TOKEN or give --token-file, or waive that with --no-auth"
            )
        if self.whole_batches and self.batch_groups is None:
            raise InvalidValueError("--whole-batches needs the size of a batch; give --batch-groups")
        if not math.isfinite(self.expire_after):
            raise InvalidValueError("--expire-after must be a number of seconds; 0 turns expiry off")

    def recorded(self) -> str:
        """The settings as JSON, to be stored with the run. For a secret, it records only whether one is set."""
        shown = {item.name: getattr(self, item.name) for item in fields(self)}
        return values.to_json(values.plain(shown | {name: shown[name] is not None for name in _SECRET}))


def is_loopback(host: str) -> bool:
    """Whether `host` is a loopback address or "localhost". Other names are not resolved, as the answer can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
