import shutil

import duckdb
import pytest
from helpers import HEADER, row, write

from trajstore import Store
from trajstore.projection import catalog_file

# By length, because DuckDB lists the members of an EXCLUDE in any order.
CONTENT = """
    SELECT schema_name, view_name, length(sql)::VARCHAR, comment FROM duckdb_views() WHERE NOT internal
    UNION ALL SELECT table_name, column_name, data_type, comment FROM duckdb_columns() WHERE NOT internal
    UNION ALL SELECT schema_name, function_name, length(macro_definition)::VARCHAR, comment
    FROM duckdb_functions() WHERE NOT internal
    ORDER BY ALL
"""


def new_catalog():
    shutil.rmtree("store", ignore_errors=True)
    with Store("store") as store:
        store.ingest(write("trajectory.csv", HEADER + row(1)))
    with duckdb.connect("store/store.duckdb", read_only=True) as connection:
        assert connection.execute("SELECT step FROM trials").fetchall() == [(1,)]
        return connection.execute(CONTENT).fetchall()


@pytest.mark.slow
def test_the_template_gives_the_catalog_that_the_views_give(monkeypatch, tmp_path):
    monkeypatch.setattr(catalog_file, "TEMPLATE", tmp_path / "template")
    catalog_file.generate_template()
    assert catalog_file.template()
    from_template = new_catalog()
    monkeypatch.setattr(catalog_file, "TEMPLATE", write("stale", b"0" + catalog_file.TEMPLATE.read_bytes()))
    assert catalog_file.template() is None
    assert new_catalog() == from_template
