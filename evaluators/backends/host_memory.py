"""The host's own memory, as a device's."""

import ctypes
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from routetune.evaluators.backends.resident import Choice, DeviceTensor, Launch, StridedCopy
from routetune.evaluators.kernels.choice import on_the_host
from routetune.evaluators.model.tensors import Array


class HostMemory:
    """The `Memory` of a CPU. All work is done when its call returns."""

    def __init__(self) -> None:
        self.blocks: dict[int, Array] = {}

    def allocate(self, size_bytes: int) -> int:
        """Return the address of so many zero bytes."""
        block = np.zeros(size_bytes, np.uint8)
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address: int) -> None:
        """Give an allocation back."""
        del self.blocks[address]

    def write(self, address: int, values: Array) -> None:
        """Copy values to an address."""
        self.view(DeviceTensor(address, values.shape, values.dtype))[...] = values

    def read(self, tensor: DeviceTensor) -> Callable[[], Array]:
        """Copy the tensor, and return what gives that copy."""
        values = self.view(tensor).copy()
        return lambda: values

    def zero(self, tensor: DeviceTensor) -> None:
        """Fill with zeros."""
        self.view(tensor)[...] = 0

    def copy(self, copy: StridedCopy) -> None:
        """Copy between addresses."""

        def pieces(address: int, stride: int) -> Array:
            size_bytes = (copy.count - 1) * stride + copy.size_bytes
            whole = self.view(DeviceTensor(address, (size_bytes,), np.dtype(np.uint8)))
            return as_strided(whole, (copy.count, copy.size_bytes), (stride, 1))

        pieces(copy.target, copy.target_stride)[...] = pieces(copy.source, copy.source_stride)

    def chooser(self, choice: Choice) -> Launch:
        """Return what chooses each row's token."""
        logits, settings, tallies, _, ids = map(self.view, choice)

        def choose() -> None:
            ids.reshape(-1)[:] = on_the_host(logits.reshape(ids.size, -1), settings, tallies)

        return choose

    def view(self, tensor: DeviceTensor) -> Array:
        """The tensor as an array, with no copy."""
        raw = (ctypes.c_uint8 * tensor.size_bytes).from_address(tensor.address)
        return np.ndarray(tensor.shape, tensor.dtype, memoryview(raw))

    def close(self) -> None:
        """Free all that is left."""
        self.blocks.clear()
