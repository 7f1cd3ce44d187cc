import random

import pytest
from fuzzing import FUZZERS


@pytest.mark.parametrize("fuzzer", FUZZERS, ids=lambda fuzzer: fuzzer.__name__)
def test_a_parser_keeps_its_properties(fuzzer):
    source = random.Random(0)
    for _ in range(500):
        fuzzer(source)
