import random
from collections import Counter

import pytest

from support.onnx_cases import cases, outcome


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_hundred_end_in_a_right_winner_or_a_reason(tmp_path):
    ends = [outcome(case, tmp_path / case.name) for case in random.Random(0).sample(cases(), 100)]
    assert all(why for _, why in ends)
    assert Counter(ending for ending, _ in ends)["winner"] >= 50
