import itertools
import statistics
from functools import partial

import pytest

from routetune.evaluators.backends.interleaving import interleaved


def test_each_round_calls_every_contender_once_in_an_order_of_its_own():
    clock = itertools.count()
    turns = interleaved(dict.fromkeys("abc", partial(next, clock)), rounds=40)
    assert list(turns) == ["a", "b", "c"]
    rounds = list(zip(*turns.values(), strict=True))
    assert [sorted(each) for each in rounds] == [[n, n + 1, n + 2] for n in range(0, 120, 3)]
    assert len({tuple(turn % 3 for turn in each) for each in rounds}) == 6


def test_a_machine_that_slows_down_favours_neither_contender():
    drift = (1.02**call for call in itertools.count())
    times = interleaved({"a": lambda: next(drift), "b": lambda: 2 * next(drift)}, rounds=100)
    ratios = [b / a for a, b in zip(times["a"], times["b"], strict=True)]
    assert statistics.geometric_mean(ratios) == pytest.approx(2, rel=0.005)
