"""A Parquet file that holds Optuna's table of trials, or a flat table."""

from __future__ import annotations

from functools import partial

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats import flat_table
from trajstore.ingest.formats.optuna import dataframe, repeats
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared.endings import last_bytes


class Parquet(Format):
    name = "parquet"
    suffixes = (".parquet", ".pq")
    priority = 15

    def runs(self, file: File) -> list[Run] | None:
        if not (file.start.startswith(b"PAR1") and b"\0" in file.start):
            return None
        if run := _run(file):
            return [repeats.told_apart(run)]
        from trajstore.ingest.formats.shared import parquet_rows

        advice = flat_table.advice(parquet_rows.head(file.path), file.options)
        raise InvalidValueError(advice or "the Parquet file has too few columns")

    def is_found_in_folder(self, file: File) -> bool:
        """It must have the --reward column, or a fault that loading it will name."""
        if not file.start.startswith(b"PAR1"):
            return False
        try:
            return bool(_run(file)) if file.options.reward else not last_bytes(file.path).endswith(b"PAR1")
        except InvalidValueError:
            return True


FORMATS = [Parquet()]


def _run(file: File) -> Run | None:
    from trajstore.ingest.formats.shared import parquet_rows

    head, options = parquet_rows.head(file.path), file.options
    source = file.source._replace(text=partial(parquet_rows.read, file.path))
    parser = dataframe.recognise(head, options, "parquet") or flat_table.recognise(head, options, "parquet")
    return Run(source, parser) if parser else None
