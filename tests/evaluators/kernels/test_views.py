import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from routetune.evaluators.kernels.views import FP16, View

SIZES = st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4)


def elements(view):
    places = np.indices(view.shape).T @ np.array(view.strides) + view.offset
    return places.T


@given(SIZES, st.data())
def test_a_reshape_is_a_view_just_where_numpy_s_is(shape, data):
    perm = data.draw(st.permutations(range(len(shape))))
    start = data.draw(st.integers(0, shape[perm[0]] - 1))
    array = np.arange(np.prod(shape)).reshape(shape).transpose(perm)[start:]
    view = View.dense("x", FP16, shape).transposed(*perm).narrowed(0, start, len(array))
    assert np.array_equal(elements(view), array)
    assert view.is_dense == array.flags.c_contiguous
    for target in (
        *([n, array.size // n] for n in (1, 2, 3, 4) if array.size % n == 0),
        [array.size, 1],
    ):
        reshaped, expected = view.reshaped(target), array.reshape(target)
        assert (reshaped is not None) == np.shares_memory(expected, array)
        assert reshaped is None or np.array_equal(elements(reshaped), expected)


def test_rows_must_start_and_end_at_words():
    matrix = View.dense("x", FP16, [3, 24])
    assert matrix.narrowed(1, 8, 16).has_whole_words
    assert not matrix.narrowed(1, 4, 16).has_whole_words
    assert not matrix.narrowed(1, 8, 12).has_whole_words
    assert not View.dense("x", FP16, [3, 20]).narrowed(1, 0, 16).has_whole_words
    assert not View.dense("x", FP16, [8, 8]).transposed(1, 0).has_whole_words
