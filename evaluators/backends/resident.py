"""What a back end offers so that a cache can stay on its device. All of it is in one queue."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from routetune.evaluators.model.tensors import Array, Tensors

ALIGNMENT_BYTES = 256  # What TensorRT asks of a tensor's address.
Launch = Callable[[], None]


@dataclass(frozen=True)
class DeviceTensor:
    """A dense tensor in the device's memory, which it does not own."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size_bytes(self) -> int:
        """The size of its elements together."""
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class StridedCopy:
    """A copy of `count` pieces of `size_bytes`, which lie a stride apart on each side."""

    target: int
    target_stride: int
    source: int
    source_stride: int
    size_bytes: int
    count: int


class Choice(NamedTuple):
    """The tensors of kernels/choice.py."""

    logits: DeviceTensor
    settings: DeviceTensor
    tallies: DeviceTensor
    scratch: DeviceTensor
    ids: DeviceTensor


class Memory(Protocol):
    """A device's memory. Work on it happens in the order of the calls, and maybe later."""

    def allocate(self, size_bytes: int) -> int:
        """Return the address of so many zero bytes."""

    def free(self, address: int) -> None:
        """Give an allocation back, once the work before has ended."""

    def write(self, address: int, values: Array) -> None:
        """Copy from the host. The caller may change `values` at once."""

    def read(self, tensor: DeviceTensor) -> Callable[[], Array]:
        """Start a copy to the host, and return what waits for it. Two may be under way."""

    def zero(self, tensor: DeviceTensor) -> None:
        """Fill with zeros."""

    def copy(self, copy: StridedCopy) -> None:
        """Copy within the device."""

    def chooser(self, choice: Choice) -> Launch:
        """Return what chooses each row's token. Only that may be called within a capture."""


def allocated(memory: Memory, dtype: type[np.generic], *shape: int) -> DeviceTensor:
    """A tensor of zeros, for the caller to free."""
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    return DeviceTensor(memory.allocate(size_bytes), shape, np.dtype(dtype))


class Resident(Protocol):
    """An open engine that runs on tensors in its device's memory."""

    @property
    def memory(self) -> Memory:
        """The memory of its device."""

    def bind(
        self,
        tensors: Mapping[str, DeviceTensor],
        values: Mapping[str, Array],
        profile: int,
        then: Launch | None = None,
    ) -> Launch:
        """Return what runs the engine on these tensors, and `then`, until the profile's next bind.

        Outputs that are left out are discarded. `values` has the inputs that may decide a shape.
        With `then`, the work is to be repeated: it may be recorded, after one call of the engine.
        """

    def close(self) -> None:
        """Free all that it holds."""


class HostResident(Resident, Protocol):
    """One whose device is the host."""

    def keeping(self, arrays: Tensors) -> Callable[[Tensors, Tensors], None]:
        """Bind these inputs and outputs for good. The caller keeps them alive.

        Return what runs the engine on the other inputs, into arrays for other outputs.
        """
