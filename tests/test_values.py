import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajstore import values
from trajstore.errors import InvalidTypeError, InvalidValueError

SCALARS = st.none() | st.booleans() | st.integers() | st.integers(2**63 - 2, 2**64 + 2) | st.floats() | st.text()


def trees(scalars, keys):
    return st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=10)


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


@given(trees(SCALARS | st.binary() | st.just("\ud800"), st.text() | st.integers() | st.just((1, "\udfff"))))
def test_packing_loses_nothing(value):
    assert repr(values.unpack(values.pack(values.plain(value)))) == repr(value)


@given(trees(SCALARS, st.text()))
def test_json_loses_nothing_unless_it_says_so(value):
    writer = values.JsonWriter()
    assert repr(values.from_json(writer.write(value))) == repr(value)
    assert not writer.lossy


@pytest.mark.parametrize("value", [b"x", {1: 2}, "\ud800", np.zeros(2)], ids=ascii)
def test_json_owns_up_to_what_it_cannot_hold(value):
    writer = values.JsonWriter()
    writer.write([value])
    assert writer.lossy


def test_missing_and_non_finite_stay_apart():
    assert values.to_json([None, math.nan, math.inf, -math.inf, -0.0]) == "[null,NaN,Infinity,-Infinity,-0.0]"


@pytest.mark.parametrize("dtype", ["uint8", ">i4", "float16", "bool", "U3"])
def test_arrays_keep_dtype_and_shape(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype).T
    back = values.unpack(values.pack(values.plain(array)))
    assert (back.dtype, back.shape, back.tolist()) == (array.dtype, (3, 2), array.tolist())


def test_numpy_scalars_become_what_their_repr_shows():
    scalars = [np.float32(0.1), np.float64(8), np.uint64(2**64 - 1), np.True_, np.str_("a")]
    assert repr(values.plain(scalars)) == "[0.1, 8.0, 18446744073709551615, True, 'a']"


def test_a_snapshot_ignores_later_changes():
    original = {"list": [1], "array": np.zeros(1)}
    copy = values.plain(original)
    original["list"].append(2)
    original["array"][0] = 1
    assert (copy["list"], copy["array"].tolist()) == ([1], [0.0])


def test_objects_carry_their_class():
    adam = dataclasses.make_dataclass("Adam", ["lr"])
    assert values.plain([adam(1), {2, 1}]) == [{"__class__": "Adam", "lr": 1}, {"__class__": "set", "items": [1, 2]}]


def test_an_unknown_type_is_refused_with_its_place():
    with pytest.raises(InvalidTypeError, match=r"action\['a'\]\[1\]: cannot store a value of type object"):
        values.plain({"a": [0, object()]}, "action")


def test_limits_are_exact():
    largest = 10**4300 - 1
    assert values.unpack(values.pack(values.plain([largest, nested(99)]))) == [largest, nested(99)]
    with pytest.raises(InvalidValueError, match="4,300 digits"):
        values.plain({"seed": largest + 1})
    with pytest.raises(InvalidValueError, match="100 levels"):
        values.plain(nested(101))


def test_a_cycle_is_refused():
    cycle = {}
    cycle["self"] = cycle
    with pytest.raises(InvalidValueError, match="100 levels"):
        values.plain(cycle)
