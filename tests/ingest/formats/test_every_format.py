"""Whether a file is clean, has grown, was torn or is ingested again, every format ends with the same records."""

import contextlib
import os

import pytest
from format_samples import SAMPLES
from helpers import column, write

from trajstore import Store, TrajstoreError
from trajstore.ingest.formats import registry

CASES = ("clean", "grown", "torn", "repeated")


def path_of(folder, sample, case):
    return folder / f"{sample.format}-{os.path.basename(sample.name)}" / case / sample.name


def ingest(store, folder):
    named = [sample for sample in SAMPLES if not sample.is_found_in_folders]
    summaries = [store.ingest(folder)]
    for sample in named:
        paths = [path for case in CASES if (path := path_of(folder, sample, case)).exists()]
        summaries.append(store.ingest(paths, reward="score" if sample.format == "table" else None))
    return summaries


@pytest.fixture(scope="module")
def ingested(tmp_path_factory):
    """A store that has seen each file in its earlier state, and then whole."""
    folder, whole = tmp_path_factory.mktemp("results"), {}
    with contextlib.chdir(tmp_path_factory.mktemp("work")), Store(tmp_path_factory.mktemp("store")) as store:
        for sample in SAMPLES:
            for case in CASES:
                path = path_of(folder, sample, case)
                early, whole[path] = (sample.content(range(1, end), case) for end in (3, 5))
                for name, content in sample.beside:
                    write(path.parents[sample.name.count("/")] / name, content)
                if case != "clean":
                    write(path, {"grown": early, "torn": whole[path][:-3], "repeated": whole[path]}[case])
        with pytest.raises(TrajstoreError, match="Parquet data is damaged"):  # That file is the last to be ingested.
            ingest(store, folder)
        for path, content in whole.items():
            write(path, content)
        summaries = ingest(store, folder)
        yield store, folder, summaries


def test_every_format_has_a_sample():
    assert {sample.format for sample in SAMPLES} == {format.name for format in registry.formats()}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: f"{sample.format}-{sample.name}")
def test_each_record_is_stored_once(ingested, sample, case):
    store, folder, _ = ingested
    assert sorted(column(store, sample.query, {"path": str(path_of(folder, sample, case))})) == [1, 2, 3, 4]


def test_no_torn_line_stays_rejected_and_another_ingest_adds_nothing(ingested):
    store, folder, summaries = ingested
    assert [(summary.first_bad_lines, summary.problems) for summary in summaries] == [([], [])] * 3
    for path in folder.rglob("*"):
        os.utime(path)
    assert [(summary.new_rows, summary.new_components) for summary in ingest(store, folder)] == [(0, 0)] * 3
