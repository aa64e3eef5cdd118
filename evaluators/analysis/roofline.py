"""The least time that a layer could take on a device. This loads no runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# Each copy that is measured is this many times as large as the one before.
COPY_STEP = 4


@dataclass(frozen=True)
class Work:
    """What one layer must do, however well it is written."""

    operations: Mapping[str, int]
    """The multiplications and additions of its products, by the precision that they are in."""
    moved_bytes: int
    """Its inputs and weights read once, and its outputs written once."""


@dataclass(frozen=True)
class Copy:
    """How fast a device read and wrote this many bytes."""

    moved_bytes: int
    bytes_per_s: float


@dataclass(frozen=True)
class Roofline:
    """A layer's least time by its arithmetic, and by its bytes. The two can overlap."""

    arithmetic_ms: float
    memory_ms: float

    @property
    def ms(self) -> float:
        """The larger of the two."""
        return max(self.arithmetic_ms, self.memory_ms)

    @property
    def bound(self) -> str:
        """Which of the two sets it."""
        return "arithmetic" if self.arithmetic_ms > self.memory_ms else "memory"


@dataclass(frozen=True)
class Peaks:
    """The best that one runtime was measured to do on one device."""

    operations_per_s: Mapping[str, float] = field(default_factory=dict)
    """By precision."""
    copies: Sequence[Copy] = ()
    """From the smallest, which stays in a cache, to the largest, which does not."""

    def roofline(self, work: Work) -> Roofline:
        """Arithmetic in a precision whose peak is not known counts for nothing."""
        rates = self.operations_per_s
        arithmetic_s = sum(n / rates[kind] for kind, n in work.operations.items() if kind in rates)
        return Roofline(1000 * arithmetic_s, 1000 * work.moved_bytes / self._rate(work.moved_bytes))

    def _rate(self, moved_bytes: int) -> float:
        """The fastest copy of about this size or more: a small layer's data stays in a cache."""
        alike = [copy for copy in self.copies if copy.moved_bytes * COPY_STEP > moved_bytes]
        return max(copy.bytes_per_s for copy in alike or self.copies[-1:])
