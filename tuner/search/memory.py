"""Reads an engine's memory on a GPU that other programs use too.

CUDA tells only what all processes hold together, and in a container NVML cannot say which is ours.
So whatever another program takes or frees during a reading is counted in it.
"""

import statistics
from collections.abc import Callable

_MOST_READINGS = 7
_AGREE_WITHIN_BYTES = 4 << 20
UNSETTLED = (
    "Other programs kept taking and freeing the GPU's memory, so --max-memory may have judged a "
    "route wrongly. Stop them, and sweep again. Name a new --workdir, or its trials are reused."
)


def settled_bytes(read: Callable[[], int], is_shared: Callable[[], bool]) -> tuple[int, bool]:
    """Return a reading, and whether to trust it: it was made alone, or a second agrees with it."""
    was_shared = is_shared()
    readings = [read()]
    if not (was_shared or is_shared()):
        return readings[0], True
    while len(readings) < _MOST_READINGS:
        latest = read()
        # Zero is what any fall in another program's memory gives.
        if latest and any(abs(latest - each) <= _AGREE_WITHIN_BYTES for each in readings if each):
            return latest, True
        readings.append(latest)
    return statistics.median_high(readings), not any(readings)
