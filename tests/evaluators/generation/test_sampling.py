"""Tokens are drawn as often as their probabilities say."""

import numpy as np
import pytest

from routetune.evaluators.generation.sampling import Sampling

CHANCES = np.array([0.1, 0.4, 0.2, 0.3])


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"temperature": 1}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 1e-320}, [0, 1, 0, 0]),
        ({"temperature": 1, "top_k": 2}, [0, 4, 0, 3]),
        ({"temperature": 1, "top_k": 99, "top_p": 1}, CHANCES),
        ({"temperature": 1, "top_p": 0.75}, [0, 4, 2, 3]),
        ({"temperature": 1, "top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
    ],
)
def test_frequencies(options, weights):
    sampler = Sampling(**options, seed=0).sampler()
    logits = np.float32([*np.log(CHANCES), -np.inf])
    counts = np.bincount([sampler(logits) for _ in range(2000)], minlength=5)
    expected = np.array([*weights, 0]) / np.sum(weights)
    np.testing.assert_allclose(counts / 2000, expected, atol=0.03)
    assert not counts[expected == 0].any()


def test_top_p_reaches_far_into_a_flat_vocabulary():
    sampler = Sampling(1, top_p=0.5, seed=0).sampler()
    drawn = [sampler(np.linspace(0, -1e-3, 2000)) for _ in range(200)]
    assert 900 < max(drawn) < 1000
