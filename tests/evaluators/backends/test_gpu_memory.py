"""Generation's CUDA kernels and copies, against NumPy."""

import numpy as np
import pytest

from routetune.evaluators.backends.arena import Arena, copy_tokens
from routetune.evaluators.generation.sampling import Sampling

pytestmark = pytest.mark.gpu


@pytest.fixture
def memory():
    from routetune.evaluators.backends.gpu_memory import GpuMemory

    made = GpuMemory("cuda:0")
    yield made
    made.close()


def uploaded(memory, **arrays):
    tensors = Arena(memory).place({name: (a.shape, a.dtype) for name, a in arrays.items()})
    for name, array in arrays.items():
        memory.write(tensors[name].address, array)
    return tensors.values()


@pytest.mark.parametrize("columns", [5, 1024, 50257])
@pytest.mark.parametrize(("dtype", "id_type"), [("f4", "i8"), ("f2", "i4"), ("f8", "i8")])
def test_argmax(memory, columns, dtype, id_type):
    values = np.random.default_rng(0).standard_normal((5, 1, columns)).astype(dtype)
    values[1] -= 10
    values[2] = 1
    values[3, 0, -1] = 9
    values[4, 0, :-2] = -np.inf
    logits, ids = uploaded(memory, logits=values, ids=np.full((5, 1), -1, id_type))
    memory.argmax(logits, ids)
    np.testing.assert_array_equal(memory.read(ids)(), values.argmax(-1))


@pytest.mark.parametrize(("depth", "dtype"), [(64, "f4"), (3, "f4"), (3, "f2")])
def test_a_strided_copy(memory, depth, dtype):
    values = np.random.default_rng(0).standard_normal((2, 3, 200, depth)).astype(dtype)
    expected = np.ones((2, 3, 170, depth), dtype)
    source, target = uploaded(memory, source=values, target=expected)
    memory.copy(copy_tokens(target, source, 2, 7, 150, 20))
    expected[:, :, 20:] = values[:, :, 7:157]
    np.testing.assert_array_equal(memory.read(target)(), expected)


@pytest.mark.parametrize(("columns", "dtype"), [(5, "f8"), (1500, "f2"), (50257, "f4")])
def test_draws_are_the_host_s(memory, columns, dtype):
    limits = [(None, None), (1, None), (3, None), (40, None)]
    drawers = [Sampling(t, k, p, seed=0).sampler() for t in (1e-9, 0.7, 2) for k, p in limits]
    draws = [each.next_draw() for each in drawers for _ in range(8)]
    values = 4 * np.random.default_rng(0).standard_normal((len(draws) + 1, 1, columns))
    values[::2] -= 30
    values[::3, :, 1::2] = -np.inf
    values = values.astype(dtype)
    logits, table, ids = uploaded(
        memory,
        logits=values,
        table=np.float32([*draws, [0] * 4]),
        ids=np.zeros((len(values), 1), "i8"),
    )
    memory.argmax(logits, ids)
    memory.draw(logits, table, ids)
    *drawn, greedy = memory.read(ids)()[:, 0]
    expected = [draw.token(row[0]) for draw, row in zip(draws, values, strict=False)]
    assert greedy == values[-1].argmax()
    assert np.not_equal(drawn, expected).sum() <= 1  # It sums in fp32.
