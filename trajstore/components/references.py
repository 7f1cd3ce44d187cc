"""Published references: `package[==version]#Class[~alias]`."""

from __future__ import annotations

import re
from typing import NamedTuple

from trajstore.errors import InvalidValueError

_PACKAGE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*(?<![.-])")
_VERSION = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+!/-]*")


class Reference(NamedTuple):
    package: str
    version: str | None
    class_name: str
    alias: str | None

    @property
    def name(self) -> str:
        """The reference without its alias.

        The alias belongs to the edge, so two aliases of a class are one component.
        """
        return f"{self.package}{f'=={self.version}' if self.version else ''}#{self.class_name}"


def parse_reference(text: str) -> Reference:
    requirement, marked, target = text.partition("#")
    package, pinned, version = requirement.partition("==")
    class_name, aliased, alias = target.partition("~")
    for wrong, cause in (
        (not marked, "it has no #Class"),
        (not _PACKAGE.fullmatch(package), f"{package[:80]!r} is not a package's name"),
        (pinned and not _VERSION.fullmatch(version), f"{version[:80]!r} is not a version"),
        (not class_name.isidentifier(), f"{class_name[:80]!r} is not a class's name"),
        (aliased and not alias.isidentifier(), f"{alias[:80]!r} is not an attribute's name"),
    ):
        if wrong:
            raise InvalidValueError(
                f"malformed reference {text[:200]!r}: {cause}; expected package[==version]#Class[~alias]"
            )
    return Reference(package, version or None, class_name, alias or None)
