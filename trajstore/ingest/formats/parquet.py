"""A Parquet file that holds Optuna's table of trials, or a flat table."""

from __future__ import annotations

from functools import partial

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats import flat_table
from trajstore.ingest.formats.optuna import dataframe
from trajstore.ingest.formats.protocol import File, Format, Run


class Parquet(Format):
    name = "parquet"
    suffixes = ()  # It is read only if the user names it.
    priority = 15

    def runs(self, file: File) -> list[Run] | None:
        if not (file.start.startswith(b"PAR1") and b"\0" in file.start):
            return None
        from trajstore.ingest.formats.shared import parquet_rows

        head, options = parquet_rows.head(file.path), file.options
        parser = dataframe.recognise(head, options, "parquet") or flat_table.recognise(head, options, "parquet")
        if parser is None:
            raise InvalidValueError(flat_table.advice(head, options) or "the Parquet file has too few columns")
        return [Run(file.source._replace(text=partial(parquet_rows.read, file.path)), parser)]


FORMATS = [Parquet()]
