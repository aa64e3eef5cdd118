"""Memory for the outputs that a caller takes away on the GPU."""

import contextlib
from collections import defaultdict
from dataclasses import replace

import numpy as np

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.dlpack import DeviceArray
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.errors import RouteFailure


class OutputPool:
    """Uses a buffer again once the caller has dropped it, since allocating stalls the GPU."""

    def __init__(self, device: str) -> None:
        self.device_id = int(device.partition(":")[2])
        self._device = device
        self._spare: dict[int, list[gpu.Buffer]] = defaultdict(list)
        self._is_closed = False
        self.written = gpu.Event()
        """Recorded after each call's outputs. Those of earlier calls are complete by then too."""

    def take(self, like: DeviceTensor) -> tuple[int, DeviceArray]:
        """Return the address of room for such a tensor, and the array that owns it."""
        size_bytes = 1 << max(0, like.size_bytes - 1).bit_length()
        spare = self._spare[size_bytes]
        buffer = spare.pop() if spare else gpu.Buffer((size_bytes,), np.uint8)
        tensor = replace(like, address=buffer.address)
        array = DeviceArray(tensor, self.device_id, lambda: self._release(buffer), self._hold_back)
        return buffer.address, array

    def close(self) -> None:
        """Free the spare buffers. Arrays that the caller holds stay valid."""
        self.written.wait()
        self._is_closed = True
        self.written.close()
        for spare in self._spare.values():
            while spare:
                spare.pop().free()

    def _hold_back(self, stream: int) -> None:
        if not self._is_closed:
            gpu.use(self._device)
            self.written.hold_back(stream)

    def _release(self, buffer: gpu.Buffer) -> None:
        if not self._is_closed:
            self._spare[buffer.size_bytes].append(buffer)
            return
        with contextlib.suppress(RouteFailure):  # At exit, CUDA may have shut down first.
            gpu.use(self._device)
            buffer.free()
