"""DLPack capsules, in both directions. Nothing reads the values, so host memory will do."""

import numpy as np
import pytest

from routetune.evaluators.backends import dlpack
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.errors import ModelError


class Foreign:
    """A NumPy array that says it is on the first GPU."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return dlpack.CUDA, 0

    def __dlpack__(self, stream):
        self.stream = stream
        return self.array.__dlpack__()


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64", "uint8", "bool"])
@pytest.mark.parametrize("shape", [(), (2, 1, 3), (0, 4)])
def test_an_array_is_borrowed_where_it_lies(dtype, shape):
    foreign = Foreign(np.zeros(shape, dtype))
    assert dlpack.is_on_gpu(foreign) and not dlpack.is_on_gpu(foreign.array)
    tensor, _ = dlpack.borrow("x", foreign, 0, stream=77)
    assert tensor == DeviceTensor(foreign.array.ctypes.data, shape, np.dtype(dtype))
    assert foreign.stream == 77


@pytest.mark.parametrize(
    ("array", "device", "cause"),
    [
        (np.zeros((2, 3)).T, 0, "not contiguous"),
        (np.zeros(2), 1, "Move it to cuda:1"),
        (np.zeros(2, complex), 0, "Cast it"),
    ],
)
def test_what_cannot_be_borrowed(array, device, cause):
    with pytest.raises(ModelError, match=cause):
        dlpack.borrow("x", Foreign(array), device, stream=1)


def test_an_output_s_memory_lasts_as_long_as_its_last_user():
    released = []
    tensor = DeviceTensor(1 << 40, (2, 3), np.dtype("float32"))
    array = dlpack.DeviceArray(tensor, 3, lambda: released.append(True))
    borrowed, capsule = dlpack.borrow("y", array, 3, stream=1)
    assert borrowed == tensor
    assert (dlpack._content(capsule).device_type, dlpack._content(capsule).device_id) == (2, 3)
    del array
    assert not released
    del capsule
    assert released
