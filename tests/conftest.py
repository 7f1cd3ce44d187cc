from pathlib import Path

import pytest
from helpers import DUCKDB, OLD_DUCKDB
from hypothesis import settings

from trajstore import Store

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.delenv("TRAJSTORE_DIR", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(tmp_path):
    """The store that `helpers.cli` uses by default."""
    with Store(tmp_path / ".trajstore") as opened:
        yield opened


@pytest.fixture(scope="session")
def corpus():
    path = (Path(__file__).resolve().parents[2] / "shared" / "corpus").resolve()
    if not path.is_dir():
        pytest.skip("the corpus is not beside the project")
    return path


@pytest.fixture(scope="session")
def old_duckdb():
    if not OLD_DUCKDB.exists():
        pytest.skip("no DuckDB 1.5 shell: run `make old-shell`")
    return OLD_DUCKDB


@pytest.fixture(params=["current shell", "1.5 shell"])
def any_duckdb(request):
    return DUCKDB if request.param == "current shell" else request.getfixturevalue("old_duckdb")


@pytest.fixture(params=["small log", "memo", "memo and tail"])
def state(request, monkeypatch):
    """Where lookups get recorded trials from: the log alone, the projection alone, or both."""
    if request.param != "small log":
        monkeypatch.setattr("trajstore.query.cache.follower._SMALL_LOG_BYTES", -1)
    if request.param == "memo":
        monkeypatch.setattr("trajstore.query.cache.follower._LONGEST_TAIL", 0)
    return request.param


@pytest.fixture(scope="module")
def browser():
    """One for each module: while Playwright has its event loop running, other tests cannot start theirs."""
    from browsing import chromium

    with chromium() as launched:
        yield launched


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.get_closest_marker("many_cases"):
            if item.function in seen:
                item.add_marker("slow")
            seen.add(item.function)
