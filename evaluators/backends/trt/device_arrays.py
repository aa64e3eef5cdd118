"""Memory for the outputs that a caller takes away on the GPU."""

import contextlib
from collections import defaultdict, deque
from dataclasses import replace
from functools import partial

import numpy as np

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.dlpack import DEFAULT_STREAM, DeviceArray
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.errors import RouteFailure


class OutputPool:
    """Uses a buffer again once the caller has dropped it, since allocating stalls the GPU."""

    def __init__(self, device: str) -> None:
        self.device_id = int(device.partition(":")[2])
        self._device = device
        self._spare: dict[int, list[gpu.Buffer]] = defaultdict(list)
        # Any thread may drop an array, also in the middle of a call or a capture.
        self._dropped: deque[tuple[gpu.Buffer, set[int]]] = deque()
        self._is_closed = False
        self._read = gpu.Event()
        self.written = gpu.Event()
        """Recorded after each call's outputs. Those of earlier calls are complete by then too."""

    def reclaim(self, stream: gpu.Stream) -> None:
        """Take dropped buffers back, so that the stream writes none that a caller still reads.

        Only the default stream can be waited for: another may have been destroyed by now. A buffer
        that went to one is freed, which waits for all of the GPU's work.
        """
        while self._dropped:
            buffer, readers = self._dropped.popleft()
            if readers - {DEFAULT_STREAM}:
                buffer.free()
                continue
            if readers:
                self._read.record(DEFAULT_STREAM)
                self._read.hold_back(stream.handle)
            self._spare[buffer.size_bytes].append(buffer)

    def take(self, like: DeviceTensor) -> tuple[int, DeviceArray]:
        """Return the address of room for such a tensor, and the array that owns it."""
        size_bytes = 1 << max(0, like.size_bytes - 1).bit_length()
        spare = self._spare[size_bytes]
        buffer = spare.pop() if spare else gpu.Buffer((size_bytes,), np.uint8)
        tensor = replace(like, address=buffer.address)
        array = DeviceArray(tensor, self.device_id, partial(self._release, buffer), self._hold_back)
        return buffer.address, array

    def close(self) -> None:
        """Free the spare buffers. Arrays that the caller holds stay valid."""
        self.written.wait()
        self._is_closed = True
        self.written.close()
        self._read.close()
        while self._dropped:
            self._dropped.pop()[0].free()
        for spare in self._spare.values():
            while spare:
                spare.pop().free()

    def _hold_back(self, stream: int) -> None:
        if not self._is_closed:
            gpu.use(self._device)
            self.written.hold_back(stream)

    def _release(self, buffer: gpu.Buffer, readers: set[int]) -> None:
        if not self._is_closed:
            self._dropped.append((buffer, readers))
            return
        with contextlib.suppress(RouteFailure):  # At exit, CUDA may have shut down first.
            gpu.use(self._device)
            buffer.free()
