"""Carries a call's arrays to the GPU and back through pinned memory, while other calls run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

import numpy as np
from cuda.bindings import driver as cu

from routetune.evaluators.backends import gpu, probing
from routetune.evaluators.backends.joined import Input, pieces_of, size_bytes
from routetune.evaluators.backends.resident import ALIGNMENT_BYTES, DeviceTensor
from routetune.evaluators.model.tensors import Array, Tensors

MOST_PINNED_BYTES = 1 << 29
"""A larger call is copied by the driver, since pinned memory is taken from the whole machine."""
# Calls at once bring their own threads too. Beside an H200, eight were 9% to 21% slower than four,
# and having the calls take turns lost a quarter.
_PART_BYTES = 1 << 22
_MOST_THREADS = 4

_Span = tuple[int, Array]
"""An offset into pinned memory, and the bytes that belong there."""


class Transfers:
    """As many as there are calls at once, and the threads that fill them.

    One thread copies into pinned memory several times more slowly than the link reads it.
    """

    def __init__(self, device: str) -> None:
        self._helpers = min(_MOST_THREADS, probing.usable_cores()) - 1
        self._pool = ThreadPoolExecutor(self._helpers or 1, "routetune-copy", gpu.use, (device,))
        self._spare: list[Transfer] = []
        self.link = gpu.Stream()
        """All calls' parts cross in the order in which they were ready."""

    @contextmanager
    def lend(self) -> Iterator["Transfer"]:
        try:
            transfer = self._spare.pop()
        except IndexError:
            transfer = Transfer(self)
        try:
            yield transfer
        except BaseException:
            transfer.done.wait()  # After Ctrl-C, the GPU may still be writing its outputs.
            raise
        finally:
            self._spare.append(transfer)

    def close(self) -> None:
        self._pool.shutdown()
        while self._spare:
            self._spare.pop().close()
        self.link.close()

    def in_parts(self, copy: Callable[[list[_Span]], None], spans: Sequence[_Span]) -> None:
        """The caller copies too, so it never waits for a helper that another call has."""
        parts = _parts(spans)
        left = iter(parts)

        def work() -> None:
            for part in left:
                copy(part)

        helpers = []
        with suppress(RuntimeError):  # A pool takes no work once the main thread has ended.
            for _ in range(min(self._helpers, len(parts) - 1)):
                helpers.append(self._pool.submit(work))
        try:
            work()
        finally:
            if begun := [each for each in helpers if not each.cancel()]:
                wait(begun)
        for each in begun:
            each.result()


class Transfer:
    """The memory that one call's inputs and outputs pass through."""

    def __init__(self, shared: Transfers) -> None:
        self._shared = shared
        self._inputs, self._outputs = gpu.Pinned(), gpu.Pinned()
        self._arrived = gpu.Buffer((0,), np.uint8)
        self._fetched: dict[str, tuple[int, DeviceTensor]] = {}
        self.done = gpu.Event()
        """To be recorded once the call's stream has no more use for this memory."""

    def send(self, inputs: Mapping[str, Input]) -> dict[str, DeviceTensor]:
        """Return where a stream can read these host arrays from, without waiting for the link.

        Large ones are on the GPU by then. Each part sets out as soon as it is in pinned memory.
        """
        offsets, total = _offsets(inputs)
        if total > MOST_PINNED_BYTES:
            return {}
        self._inputs.reserve(total)
        spans = [span for name, value in inputs.items() for span in _spans(offsets[name], value)]
        if total <= _PART_BYTES // 2:
            self._pin(spans)
            start = self._inputs.address
        else:
            self._arrived.resize((total,))
            try:
                self._upload(spans)
            finally:
                self.done.record(self._shared.link.handle)
            self.done.wait()
            start = self._arrived.address
        return {n: DeviceTensor(start + offsets[n], v.shape, v.dtype) for n, v in inputs.items()}

    def fetch(self, outputs: Mapping[str, DeviceTensor], stream: gpu.Stream) -> bool:
        """Queue their copies to the host, unless they are too large."""
        offsets, total = _offsets(outputs)
        if total > MOST_PINNED_BYTES:
            return False
        self._outputs.reserve(total)
        for name, output in outputs.items():
            stream.copy(self._outputs.address + offsets[name], output)
        self._fetched = {name: (offsets[name], output) for name, output in outputs.items()}
        self.done.record(stream.handle)
        return True

    def received(self) -> Tensors:
        """Wait for what `fetch` asked for."""
        arrays: Tensors = {}
        spans: list[_Span] = []
        for name, (offset, output) in self._fetched.items():
            arrays[name] = np.empty(output.shape, output.dtype)
            spans += _spans(offset, arrays[name])
        self.done.wait()
        self._shared.in_parts(self._unpin, spans)
        return arrays

    def close(self) -> None:
        self._inputs.free()
        self._outputs.free()
        self._arrived.free()
        self.done.close()

    def _upload(self, spans: Sequence[_Span]) -> None:
        """What the caller has pinned already, as PyTorch's loaders can, needs no copy of ours."""
        pageable = []
        for offset, content in spans:
            if len(content) > max(ALIGNMENT_BYTES, _PART_BYTES // 4) and gpu.is_pinned(content):
                self._set_out(offset, content.ctypes.data, len(content))
            else:
                pageable.append((offset, content))
        self._shared.in_parts(self._pin_and_upload, pageable)

    def _pin(self, spans: Sequence[_Span]) -> None:
        for offset, content in spans:
            self._inputs.bytes[offset : offset + len(content)] = content

    def _unpin(self, spans: Sequence[_Span]) -> None:
        for offset, content in spans:
            content[:] = self._outputs.bytes[offset : offset + len(content)]

    def _pin_and_upload(self, part: Sequence[_Span]) -> None:
        self._pin(part)
        start, end = part[0][0], part[-1][0] + len(part[-1][1])
        self._set_out(start, self._inputs.address + start, end - start)

    def _set_out(self, offset: int, source: int, count: int) -> None:
        target = self._arrived.address + offset
        gpu.call(cu.cuMemcpyHtoDAsync, target, source, count, self._shared.link.handle)


def _offsets(tensors: Mapping[str, Input]) -> tuple[dict[str, int], int]:
    """Where each begins if they follow one another, and where the last ends."""
    offsets, end = {}, 0
    for name, tensor in tensors.items():
        offsets[name] = end + -end % ALIGNMENT_BYTES
        end = offsets[name] + size_bytes(tensor)
    return offsets, end


def _spans(offset: int, value: Input) -> Iterator[_Span]:
    for piece in pieces_of(value):
        content = np.ascontiguousarray(piece).reshape(-1).view(np.uint8)
        yield offset, content
        offset += len(content)


def _parts(spans: Sequence[_Span]) -> list[list[_Span]]:
    """Large spans are cut, and neighbours that are not worth a thread's while are put together."""
    parts: list[list[_Span]] = []
    end = 0
    for offset, content in spans:
        for start in range(offset, offset + len(content), _PART_BYTES):
            if not parts or start - parts[-1][0][0] >= _PART_BYTES or start - end > ALIGNMENT_BYTES:
                parts.append([])
            parts[-1].append((start, content[start - offset :][:_PART_BYTES]))
            end = start + len(parts[-1][-1][1])
    return parts
