"""Every query in docs/sql.md gives the table printed under it, in the real DuckDB shell."""

import re

import pytest
from helpers import PROJECT, cli

from trajstore import Store

PAGE = (PROJECT / "docs/sql.md").read_text(encoding="utf-8")
RECIPES = re.findall(r"^## (.*)\n(?:(?!## |```).*\n)*```sql\n((?s:.*?))```\n\n((?:\|.*\n)+)", PAGE, re.MULTILINE)


def cells(table):
    rows = [[cell.strip() for cell in line.split("|")] for line in table.strip().splitlines()]
    return [rows[0], *rows[2:]]


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("cookbook")) as store:
        store.ingest(PROJECT / "examples/results", config=PROJECT / "examples/config")
    return ["shell", "--store", store.path, "-init", "/dev/null", "-batch", "-bail", "-markdown"]


@pytest.fixture(scope="module")
def answers(shell):
    script = ".print ====\n".join(f"RESET VARIABLE shape;\n{query}" for _, query, _ in RECIPES)
    return cli(*shell, input=script).stdout.split("====\n")


def test_every_query_has_an_answer():
    assert len(RECIPES) == PAGE.count("```sql") >= 12


@pytest.mark.parametrize("index", range(len(RECIPES)), ids=[title for title, _, _ in RECIPES])
def test_the_answer_is_the_one_printed(answers, index):
    assert cells(answers[index]) == cells(RECIPES[index][2])


@pytest.mark.parametrize("query", ["FROM flat_trials('*')", "SELECT count(*) FROM flat_trials('*')"])
def test_flat_trials_without_a_shape_says_what_to_do(shell, query):
    assert "SET VARIABLE shape = trial_shape(" in cli(*shell, "-c", query, status=1).stderr
