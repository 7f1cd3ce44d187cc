"""What a line-based format offers. Offsets, repeats, torn tails and overwrites are handled outside it."""

from __future__ import annotations

from typing import Protocol

from trajstore.events import Rows


class Parser(Protocol):
    @property
    def format(self) -> str:
        """The name shown in `sources`."""

    @property
    def header(self) -> bytes:
        """Whatever gives the lines their meaning. Equal lines under different headers are different rows."""

    def is_filler(self, line: bytes) -> bool:
        """Whether a line without `{` holds no record: it is blank, a title or a header."""

    def parse(self, lines: list[bytes]) -> Rows:
        """One row or one rejection per line. No line affects another."""

    def is_whole(self, line: bytes) -> bool:
        """Whether a readable line could not have been the beginning of another readable line."""
