"""Takes arrays in a GPU's memory from other libraries, and hands them back, through DLPack.

`cuda.core` reads and writes the capsules. It is imported only once an array is on a GPU.
"""

import math
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.errors import ModelError

CUDA = 2  # DLPack's number for this kind of device.
DEFAULT_STREAM = 1  # As DLPack and CUDA number it.
NO_STREAM = -1
"""A consumer that keeps its work in order by itself."""


def is_on_gpu(value: object) -> bool:
    """Whether it is another library's array in a GPU's memory."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    return bool(value.__dlpack_device__()[0] == CUDA)


def borrow(name: str, array: Any, device_id: int, stream: int) -> tuple[DeviceTensor, object]:
    """Return where the array lies, and what keeps it there. The stream waits for its writer.

    The stream must have read it before what keeps it is dropped.
    """
    from cuda.core.utils import StridedMemoryView

    if (own := array.__dlpack_device__()[1]) != device_id:
        raise ModelError(f"'{name}' is on cuda:{own}. Move it to cuda:{device_id}.")
    if isinstance(array, DeviceArray):
        array.hold_back(stream)
        return array.tensor, array
    try:
        view = StridedMemoryView.from_dlpack(array, stream)
        shape, strides, dtype = view.shape, view.strides, view.dtype
    except (BufferError, RuntimeError, TypeError) as error:
        raise ModelError(f"'{name}' cannot be shared: {error}") from None
    if strides and math.prod(shape):
        for axis, size in enumerate(shape):
            if size > 1 and strides[axis] != math.prod(shape[axis + 1 :]):
                raise ModelError(f"'{name}' is not contiguous. Make it so before the call.")
    return DeviceTensor(view.ptr, shape, dtype), view


class _Owner:
    """Lives as long as an output, or any array that was made from it."""


class DeviceArray:
    """An output in a GPU's memory, for `torch.from_dlpack`, `cupy.from_dlpack` or another `run`."""

    def __init__(
        self,
        tensor: DeviceTensor,
        device_id: int,
        release: Callable[[set[int]], None],
        hold_back: Callable[[int], None],
    ) -> None:
        """`hold_back` makes a stream wait for the values.

        `release` is called when neither this nor any array made from it is left. It is given the
        streams that it was shared with, which may be reading it still.
        """
        self.tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype
        self.hold_back = hold_back
        self._device_id = device_id
        self._readers: set[int] = set()
        self._owner = _Owner()
        weakref.finalize(self._owner, release, self._readers).atexit = False

    def keep_rows(self, count: int) -> None:
        """Leave out the rows after these, before it is handed to anyone."""
        self.shape = (count, *self.shape[1:])
        self.tensor = replace(self.tensor, shape=self.shape)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, cuda:{self._device_id})"

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._device_id

    def __dlpack__(self, *, stream: int | None = None, **wishes: Any) -> object:
        """Share it. Work that the caller then queues on `stream` waits for its values."""
        from cuda.core import Buffer
        from cuda.core.utils import StridedMemoryView

        reader = stream or DEFAULT_STREAM
        self._readers.add(reader)
        if reader != NO_STREAM:
            self.hold_back(reader)
        buffer = Buffer.from_handle(self.tensor.address, self.tensor.size_bytes, owner=self._owner)
        view = StridedMemoryView.from_buffer(buffer, self.shape, dtype=self.dtype)
        return view.__dlpack__(**wishes)
