"""A job that opens a store for each trial, or keeps many stores, does not run out of file descriptors."""

import gc
import multiprocessing.util  # Most training programs import it, and writers then register a finalizer with it.
import os
import weakref

import pytest

from trajstore import Store
from trajstore.log import layout


def open_files():
    gc.collect()
    return len(os.listdir("/dev/fd"))


def record(store):
    with store:
        store.trajectory("run", "s").append(action={"x": 1}, reward=1.0, observation=[])
    return store


def test_nothing_is_left_of_a_store_that_was_closed_and_dropped(tmp_path):
    before = open_files()
    writer = weakref.ref(record(Store(tmp_path))._engine.writer)
    assert open_files() <= before
    assert writer() is None


def test_using_a_store_again_after_closing_it_leaves_no_finalizers(store):
    before = set(multiprocessing.util._finalizer_registry)
    for _ in range(3):
        record(store)
    assert set(multiprocessing.util._finalizer_registry) <= before


@pytest.mark.parametrize(("folders", "most"), [(1, 1), (8, 3)])
def test_closed_stores_that_are_kept_hold_few_files(tmp_path, monkeypatch, folders, most):
    monkeypatch.setattr(layout, "_held_folders", weakref.WeakValueDictionary())
    monkeypatch.setattr(layout, "_MOST_HELD_FOLDERS", 3)
    before = open_files()
    kept = [record(Store(tmp_path / str(number % folders))) for number in range(8)]
    assert open_files() <= before + most
    assert len(record(kept[-1]).trajectory("run")) == 8 // folders + 1
