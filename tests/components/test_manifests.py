"""Reading manifests, and the ids of their components. No store is needed for either."""

import random
from pathlib import Path

import pytest
from helpers import write
from hypothesis import given
from hypothesis import strategies as st

from trajstore.components import drawing, manifests
from trajstore.components.graph import Component, Dependency, Graph, identified
from trajstore.components.references import Reference, parse_reference
from trajstore.errors import InvalidValueError

INI = "[a]\nfile_path = a.py\nclass_name = A\n"
YAML = "a:\n  file_path: a.py\n  class_name: A\n"
BOMB = "x0: &x0 [a, a]\n" + "".join(f"x{n + 1}: &x{n + 1} [*x{n}, *x{n}, *x{n}]\n" for n in range(40))


def read(content, notes=None):
    return identified(manifests.read(write(Path("manifest"), content), ([] if notes is None else notes).append))


def graph(edges, changed=None):
    return identified(
        {
            name: Component(
                name=name, kind="flat", spec={"x": name == changed}, dependencies=tuple(Dependency(t, t) for t in to)
            )
            for name, to in edges.items()
        }
    )


@given(st.integers(0, 10**9))
def test_a_change_reaches_exactly_the_dependants_in_any_order(seed):
    chance = random.Random(seed)
    names = list("abcdefgh")
    edges = {name: chance.sample(names, chance.randrange(3)) for name in names}
    before = graph(edges)
    assert graph({name: edges[name] for name in chance.sample(names, 8)}) == before
    reaching = {"a"}
    for _ in names:
        reaching |= {name for name in names if reaching & set(edges[name])}
    assert {name for name, one in graph(edges, "a").items() if one.id != before[name].id} == reaching


def test_list_order_counts_and_spelling_does_not():
    def agent(listed):
        return read(f"{INI}dependencies = {listed}\n")["a"].id

    assert agent("['p#P', 'a']") == agent('[\n  "p#P",\n  "a",\n  ]') != agent("['a', 'p#P']")
    assert agent("['p#P', 'a']") == read(YAML + "  dependencies: [p#P, a]\n")["a"].id
    assert read(INI.replace("\n", "\r\n").encode("utf-16")) == read(INI)


@pytest.mark.parametrize("closed", [False, True])
def test_depth_is_no_limit(closed):
    found = graph({str(n): [str((n + 1) % 5000)] if closed or n < 4999 else [] for n in range(5000)})
    lines = list(drawing.tree(Graph(found["0"], {one.id: one for one in found.values()})))
    assert (len(lines), lines[-1].endswith("(cycle)")) == (5000 + closed, closed)
    assert max(map(len, lines)) < 200


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (INI + "dependencies = ['b']", r"\[a\]: missing dependency 'b'"),
        (INI + "dependencies = ['p==#C']", r"\[a\]: malformed reference 'p==#C': '' is not a version"),
        (INI + "dependencies = ['p#C', 'q#C']", r"\[a\]: two dependencies would be the attribute 'C'"),
        (INI + "dependencies = ['a' 'a']", r"\[a\]: expected dependencies as a list"),
        (INI + "oops\n", r"\[a\]: line 4: expected key = value"),
        (INI + INI, r"\[a\]: line 4: the section is given twice"),
        ("[a]\nfile_path = a.py\nclass_name = {agent_name}", r"\[a\]: class_name .* is not the name"),
        ("[a]\nclass_name = A", r"\[a\]: file_path is missing"),
        (YAML + "  dependencies: [b\n", r"\[a\]: line \d: broken YAML"),
        (YAML + "  x: !!python/name:os.getcwd ''\n", r"\[a\]: line 4: the tag python/name.* is not allowed"),
        (YAML + "  x: &x [*x]\n", "no finished anchor"),
        (YAML + "---\n" + YAML, "one YAML document"),
        pytest.param(YAML + "  x: " + "[" * 100_000, "nested more than 100|nesting depth", id="deep"),
        pytest.param(BOMB, "aliases expand", id="aliases"),
        ("specs:\n  a: {type: Class, name: A, module: 'spec:m'}", r"\[a\]: missing dependency 'm'"),
        ("components:\n  a: {repo: r, file_path: a.py, class_name: A}", r"\[a\]: the repo 'r'"),
        ("repos: {r: {type: locl, path: .}}\ncomponents: {a: {repo: r}}", "'locl', not local, and no url"),
        ("", "found nothing"),
    ],
)
def test_a_fault_names_section_and_cause(content, message):
    with pytest.raises(InvalidValueError, match=message):
        read(content)


def test_the_last_duplicate_key_wins_and_a_merge_is_none():
    notes = []
    found = read(YAML.replace("a:", "a: &a", 1) + "  class_name: B\nb:\n  <<: *a\n  class_name: C\n", notes)
    assert [one.class_name for one in found.values()] == ["B", "C"]
    assert notes == ["[a]: line 4: duplicate key 'class_name'; the last one wins"]


def test_names_that_look_like_numbers_stay_text():
    assert list(read("2048:\n  releases:\n  - {name: 1.10, class_name: A}")) == ["2048==1.10"]


WORD = st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,5}", fullmatch=True)


@given(st.builds(Reference, WORD, st.sampled_from([None, "1", "0.15.0rc1+cpu"]), WORD, st.none() | WORD))
def test_a_reference_survives_being_written(reference):
    assert parse_reference(reference.name + (f"~{reference.alias}" if reference.alias else "")) == reference


@given(st.lists(st.sampled_from(["p", "C", "1.0", "==", "=", "#", "#", "~", " ", "\n", "-", "é"]), max_size=7))
def test_a_reference_is_read_whole_or_refused(parts):
    text = "".join(parts)
    try:
        found = parse_reference(text)
    except InvalidValueError as error:
        assert repr(text) in str(error)
    else:
        assert found.name + (f"~{found.alias}" if found.alias else "") == text
        assert not set("".join(filter(None, found))) & set("=#~ \n")


def test_dependencies_that_make_no_edges_are_named_with_the_reason():
    notes = []
    read(YAML + "  depends_on: [a]\n", notes)
    read("p:\n  releases: [{name: '1', class_name: A, dependencies: [x]}]\n", notes)
    assert notes == [
        "[a]: 'depends_on' makes no edges; only 'dependencies' does",
        "[p]: 'dependencies' makes no edges; a package's releases have none",
    ]
