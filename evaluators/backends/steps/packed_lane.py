"""One stream of a packed engine, with its memory and a CUDA graph for each rung."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.steps.file import Tensor
from routetune.evaluators.backends.steps.memory_plan import aligned
from routetune.evaluators.backends.steps.running import Execution, LoadedSteps
from routetune.evaluators.kernels.packing.layout import Batch, Packing
from routetune.evaluators.model.tensors import Tensors

_BYTE = np.dtype(np.uint8)


@dataclass
class _Bound:
    """A rung on this lane. Its arrays are in the pinned memory."""

    execution: Execution
    inputs: Tensors
    outputs: Tensors
    input_bytes: int
    launch: Callable[[], None]


class _Mirror:
    """Some tensors side by side on the device, and laid out alike in pinned memory."""

    def __init__(self, largest: Mapping[str, Tensor], held: ExitStack) -> None:
        size_bytes = sum(map(_room_bytes, largest.values()))
        self.device, self.host = gpu.Buffer((size_bytes,), np.uint8), gpu.Pinned()
        held.callback(self.device.free)
        held.callback(self.host.free)
        self.host.reserve(size_bytes)

    def place(self, tensors: Mapping[str, Tensor], addresses: dict[str, int]) -> Tensors:
        """Add their addresses on the device, and return their arrays on the host."""
        arrays, offset = {}, 0
        for name, each in tensors.items():
            addresses[name] = self.device.address + offset
            arrays[name] = np.ndarray(each.shape, each.dtype, self.host.bytes, offset)
            offset += _room_bytes(each)
        return arrays


class Lane(ExitStack):
    """One thread at a time may use it. Closing it frees all that it holds."""

    def __init__(self, loaded: LoadedSteps, packing: Packing) -> None:
        super().__init__()
        self._by_token = packing.by_token
        self.stream = self.enter_context(closing(gpu.Stream()))
        largest = loaded.rungs[-1]
        self._inputs, self._outputs = _Mirror(largest.inputs, self), _Mirror(largest.outputs, self)
        self.rungs: list[_Bound] = []
        for rung, execution in zip(loaded.rungs, loaded.new_executions(), strict=True):
            inputs = self._inputs.place(rung.inputs, execution.addresses)
            outputs = self._outputs.place(rung.outputs, execution.addresses)
            flat = {name: array.ravel() for name, array in inputs.items()}
            by_first_axis = {n: v[0] if n in self._by_token else v for n, v in outputs.items()}
            size_bytes = sum(map(_room_bytes, rung.inputs.values()))
            launch = partial(_queue, execution, self.stream)
            self.rungs.append(_Bound(execution, flat, by_first_axis, size_bytes, launch))

    def record(self, number: int) -> bool:
        """Have a rung that has run once be one CUDA graph from now on. False if it cannot be."""
        rung = self.rungs[number]
        if graph := self.stream.record(rung.launch):
            rung.launch = self.enter_context(closing(graph)).replay
            rung.launch()  # A graph's first launch uploads it.
            self.stream.wait()
        return graph is not None

    def send(self, batch: Batch, number: int) -> None:
        """Queue one copy of all the inputs. The last must have ended."""
        rung, mirror = self.rungs[number], self._inputs
        mirror.host.bytes[: rung.input_bytes] = 0
        batch.write(rung.inputs)
        source = DeviceTensor(mirror.host.address, (rung.input_bytes,), _BYTE)
        self.stream.copy(mirror.device.address, source)

    def poison(self) -> None:
        """Fill the outputs with NaN, so that one which the engine does not write fails the gate."""
        self._outputs.device.poison(self.stream)

    def receive(self, batch: Batch, number: int) -> Tensors:
        """Wait for the outputs, and return those of the batch's own rows or tokens."""
        rung, mirror, wanted = self.rungs[number], self._outputs, {}
        for name, array in rung.outputs.items():
            wanted[name] = array[: batch.size if name in self._by_token else len(batch.lengths)]
            address = rung.execution.addresses[name]
            source = DeviceTensor(address, (wanted[name].nbytes,), _BYTE)
            self.stream.copy(mirror.host.address + address - mirror.device.address, source)
        self.stream.wait()
        return {name: array.copy() for name, array in wanted.items()}


def _queue(execution: Execution, stream: gpu.Stream) -> None:
    execution.execute_async_v3(int(stream.handle))


def _room_bytes(tensor: Tensor) -> int:
    return aligned(math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize)
