"""The compiled TOML parser gives what tomllib gives, and bad input is an error and never a crash."""

import gzip
import tomllib

import pytest
from cloudai_trees import Sweep
from helpers import snapshot, write

from trajstore import Store
from trajstore.errors import InvalidValueError
from trajstore.text.toml_files import parse_toml

DEEP = {
    "arrays": "a = " + "[" * 10**5 + "]" * 10**5,
    "inline tables": "a = " + "{a = " * 10**4 + "1" + "}" * 10**4,
    "a dotted key": "a." * 10**5 + "a = 1",
    "a quoted header": "[" + '"a\\"" . ' * 10**5 + "a]",
    "dotted keys in inline tables": "a = " + ("{" + "a." * 78 + "a = ") * 79 + "1" + "}" * 79,
    "a key under a header": "[" + "a." * 60 + "a]\n" + "a." * 60 + "a = 1",
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_nesting_is_refused(name):
    with pytest.raises(InvalidValueError, match="100 levels"):
        parse_toml(DEEP[name])


@pytest.mark.parametrize("text", ["a = " + "9" * 5000, "a = 0000-01-01", 'a = "', "a = 1\na = 2", "a = '\0'"], ids=len)
def test_other_bad_input_is_named(text):
    with pytest.raises(InvalidValueError, match="not TOML"):
        parse_toml(text)


def test_values_are_those_of_tomllib():
    numbers = (2**63, -(2**63) - 1, 2**64, 10**50, "0xff", "1_000", "1e999", "5e-324", "-0.0", "nan", "-inf", "1.0")
    others = ("true", "'''a\r\nb'''", '"\\u00e9"', "2026-03-01T13:00:00", "[" * 90 + "]" * 90, f"'{{{'.' * 300}'")
    for value in (*numbers, *others):
        text = f"z = 1\r\na = {value}\r\n"
        assert repr(parse_toml(text)) == repr(tomllib.loads(text))


def test_the_corpus_reads_as_with_tomllib(corpus):
    texts = [path.read_text() for path in corpus.rglob("*.toml")]
    assert texts
    for text in texts:
        try:
            expected = tomllib.loads(text)
        except ValueError:
            with pytest.raises(InvalidValueError):
                parse_toml(text)
        else:
            assert repr(parse_toml(text)) == repr(expected)


def test_sidecars_may_have_the_forms_of_any_text_file(store):
    forms = [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: gzip.compress(text.encode()),
    ]
    sweep = Sweep("results")
    for x in range(len(forms)):
        sweep.add({"x": x}, 0.5)
    store.ingest("results")
    for step, form in enumerate(forms, 1):
        for path in (sweep.folder / str(step)).rglob("*.toml"):
            write(path, form(path.read_text()))
    with Store("other") as other:
        assert other.ingest("results").problems == []
        assert snapshot(other) == snapshot(store)
