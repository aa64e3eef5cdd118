"""Measures how much of the CPU other programs take while a sweep is timing."""

import contextlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from routetune.configs.notes import Note

BUSY_NOTE = Note.BUSY_CPU.value
# The system counts time in hundredths of a second, so a shorter watch shows nothing.
_SHORTEST_S = 0.5
_BUSY_SHARE = 0.15


class Load:
    """The time that others have taken on the cores that this process may use."""

    def __init__(self) -> None:
        self._watched_s = 0.0
        self._others_s = 0.0

    @property
    def is_busy(self) -> bool:
        return self._watched_s >= _SHORTEST_S and self._others_s > _BUSY_SHARE * self._watched_s

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Count this stretch too. No worker of ours may start or end in it."""
        started, before = time.monotonic(), _others_s()
        yield
        self._watched_s += time.monotonic() - started
        self._others_s += _others_s() - before


def _others_s() -> float:
    """The busy time of our cores less that of our own processes, for each core."""
    import psutil

    cores = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        cores = [times for n, times in enumerate(cores) if n in os.sched_getaffinity(0)] or cores
    busy_s = sum(t.user + t.system + getattr(t, "nice", 0) + getattr(t, "steal", 0) for t in cores)
    own = psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            busy_s -= sum(process.cpu_times()[:2])
    return float(busy_s / len(cores))
