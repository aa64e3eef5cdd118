"""Generation's copies, against NumPy."""

import numpy as np
import pytest

from routetune.evaluators.backends.arena import copy_tokens
from support.device_memory import uploaded

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("depth", "dtype"), [(64, "f4"), (3, "f4"), (3, "f2")])
def test_a_strided_copy(memory, depth, dtype):
    values = np.random.default_rng(0).standard_normal((2, 3, 200, depth)).astype(dtype)
    expected = np.ones((2, 3, 170, depth), dtype)
    source, target = uploaded(memory, values, expected)
    memory.copy(copy_tokens(target, source, 2, 7, 150, 20))
    expected[:, :, 20:] = values[:, :, 7:157]
    np.testing.assert_array_equal(memory.read(target)(), expected)
