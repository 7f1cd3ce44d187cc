"""The outside formats. What a new one needs is exported here; docs/architecture.md shows how to write one."""

from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared.simple import read_lines, read_table
from trajstore.ingest.formats.shared.tables import Trial

__all__ = ["File", "Format", "Run", "Trial", "read_lines", "read_table"]
