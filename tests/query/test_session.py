"""A session creates the views that a query names, and all of them for a query that looks at the catalog."""

from trajstore import Store


def test_only_a_look_at_the_catalog_creates_every_view(tmp_path):
    with Store(tmp_path) as store:
        assert store.sql("SELECT 'show it''s describe' -- pragma").fetchall() == [("show it's describe",)]
        assert not store._engine._session._complete
        assert ("rollouts",) in store.sql("FROM query('show tables')").fetchall()
