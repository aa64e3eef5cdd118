"""What a kernel's call is, and what it may ask of the GPU."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol, Self, TypeVar

import msgspec

from routetune.evaluators.kernels.views import FP8, View

T = TypeVar("T")
LANES = 32
BLOCK_THREADS = 128
PER_THREAD = 8
"""Values in one access of our kernels: `Halves` in halves.cuh."""
MOST_ELEMENTS = 1 << 31
"""In a tensor of a kernel that counts in 32 bits."""
LIBRARY_SCRATCH_BYTES = 8 << 20  # Algorithms that need more are passed over.


@dataclass(frozen=True)
class Place:
    """Where work is queued, and where each buffer lies."""

    stream: int
    addresses: Mapping[str, int]

    def address(self, view: View | None) -> int:
        """Null for no tensor."""
        return 0 if view is None else self.addresses[view.buffer] + view.offset_bytes


Launch = Callable[[Place], None]
"""Queues work, and neither allocates nor waits, so that a CUDA graph can record it."""
Argument = View | int | float | None
"""In C++: a pointer, a `long long`, a `float`, or a null pointer."""


class Device(Protocol):
    """The GPU of one open engine."""

    multiprocessors: int

    def kernel(
        self,
        source: Path,
        name: str,
        threads: int,
        *arguments: Argument,
        block: int = BLOCK_THREADS,
        early: bool = False,
    ) -> Launch:
        """One of our kernels, on at least so many threads, in blocks of whole warps.

        An `early` one may start before the kernel before it has ended: see early.cuh.
        """

    def shared(self, key: Hashable, make: Callable[[], AbstractContextManager[T]]) -> T:
        """What all calls with this key use. It is entered once, and left as the engine closes."""

    def remembered(self, key: object, make: Callable[[], bytes]) -> bytes:
        """What is slow to make, from the engine's cache if this kind of GPU has made it before."""

    def fastest(self, launches: Mapping[T, Launch], place: Place) -> T:
        """Time them, leaving out those that fail."""

    def compiling(self) -> AbstractContextManager[None]:
        """Put around slow work that queues nothing. Other sweeps may have the GPU meanwhile."""


class Call(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """One step of an engine, as plain data. Its tensors are its fields that are views."""

    written: ClassVar[tuple[str, ...]] = ("out", "out8", "scratch")
    """The fields that it writes. It reads the others."""
    nodes: tuple[str, ...] = ()
    """The ONNX nodes that it computes."""

    @property
    def reads(self) -> list[str]:
        return [view.buffer for name, view in self._views() if name not in self.written]

    @property
    def writes(self) -> list[str]:
        return [view.buffer for name, view in self._views() if name in self.written]

    def prepare(self, device: Device, place: Place) -> Launch:
        """Compile or choose what runs it. Its inputs are in place, and it may be run to time it."""
        raise NotImplementedError

    def quantizing(self, out8: View, factor8: View, *, is_only_reader: bool) -> Self | None:
        """The call that also writes `out` × factor in 8 bits, if it can. `out` may then go."""
        return None

    def _views(self) -> list[tuple[str, View]]:
        fields = msgspec.structs.asdict(self).items()
        return [(name, value) for name, value in fields if isinstance(value, View)]


class OwnCall(Call, frozen=True, kw_only=True):
    """A kernel of ours that can round its result to 8 bits as it writes it."""

    out8: View | None = None
    factor8: View | None = None

    @property
    def type8(self) -> str:
        """In halves.cuh."""
        return "Fp8s" if self.out8 and self.out8.dtype == FP8 else "Int8s"

    def quantizing(self, out8: View, factor8: View, *, is_only_reader: bool) -> Self | None:
        return None if self.out8 else msgspec.structs.replace(self, out8=out8, factor8=factor8)


def in_turn(*launches: Launch) -> Launch:
    """One launch of them all."""

    def launch(place: Place) -> None:
        for each in launches:
            each(place)

    return launch
