"""Gives each buffer a place in one allocation. Two share bytes only if no step needs both."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from routetune.evaluators.backends.resident import ALIGNMENT_BYTES


class Step(Protocol):
    @property
    def reads(self) -> Sequence[str]: ...

    @property
    def writes(self) -> Sequence[str]: ...


def aligned(size_bytes: int) -> int:
    return -(-max(1, size_bytes) // ALIGNMENT_BYTES) * ALIGNMENT_BYTES


def plan_memory(steps: Sequence[Step], sizes: Mapping[str, int]) -> tuple[dict[str, int], int]:
    """The offset of each buffer in `sizes`, and the size of the whole, in bytes.

    The largest is placed first, each in the lowest gap that is free for as long as it lives.
    """
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    for number, step in enumerate(steps):
        for name in (*step.reads, *step.writes):
            first.setdefault(name, number)
            last[name] = number
    places: dict[str, tuple[int, int]] = {}
    for name in sorted(sizes, key=lambda name: (-sizes[name], first[name], name)):
        beside = (
            other for other in places if first[other] <= last[name] and first[name] <= last[other]
        )
        offset, size = 0, aligned(sizes[name])
        for start, end in sorted(places[other] for other in beside):
            if offset + size <= start:
                break
            offset = max(offset, end)
        places[name] = offset, offset + size
    total = max((end for _, end in places.values()), default=0)
    return {name: start for name, (start, _) in places.items()}, total
