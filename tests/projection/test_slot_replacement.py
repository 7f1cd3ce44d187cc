"""DuckDB may read a slot's header just before the slot is replaced, and its blocks just after."""

import duckdb
from helpers import write

HEADER_BYTES = 3 * 4096


def test_the_header_of_the_slot_before_still_leads_to_its_rows(store):
    run, slot, header = store.trajectory("a"), store.path / "tables/000000.duckdb", b""
    for step in range(1, 7):
        run.append(action={"x": step}, reward=1.0, observation=[])
        store.sql("SELECT 1")
        content = slot.read_bytes()
        if header:
            mixed = write(f"mixed{step}.duckdb", header + content[HEADER_BYTES:])
            with duckdb.connect(mixed, read_only=True) as connection:
                steps = connection.execute("SELECT list(step ORDER BY step) FROM recordings").fetchall()
            assert steps == [(list(range(1, step)),)]
        header = content[:HEADER_BYTES]
