"""Keeps timings honest: locks a GPU while it is timed, and notices what would disturb them."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from routetune.configs.notes import Note
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.backends.cpu_load import BUSY_NOTE

# NVML's reasons for a lowered clock that are faults of the machine, by bit.
_THROTTLES = {
    0x04: "its power cap",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "its power supply",
}
_BUSY_CPU_PERCENT = 30
_GIVES_WAY_S, _POLL_S = 10, 0.02
"""Not for ever: whoever the timing waits for may in turn be waiting for this caller."""

while_waiting: Callable[[], AbstractContextManager[None]] = nullcontext
"""Put around each wait for a GPU's lock. A worker sets it, so that its time limit is paused."""
_held = threading.local()
"""Its `lock` is the file that this thread has locked, if any, and whether exclusively."""


@contextmanager
def gpu_lock(gpu_uuid: str | None, *, exclusive: bool) -> Iterator[None]:
    """Share the GPU with this user's other sweeps, or hold it exclusively in order to time."""
    if gpu_uuid is None:
        yield
        return
    path = Path(tempfile.gettempdir(), f"routetune-{os.getuid()}-{gpu_uuid}.lock")
    with open(path, opener=_create_unless_link) as file:
        _take(file, exclusive=exclusive)
        outer, _held.lock = getattr(_held, "lock", None), (file, exclusive)
        try:
            yield
        finally:
            _held.lock = outer


@contextmanager
def off_the_gpu() -> Iterator[None]:
    """Let go of the lock during long work on the host, so that other sweeps need not wait."""
    if not getattr(_held, "lock", None):
        yield
        return
    import portalocker

    (file, exclusive), _held.lock = _held.lock, None
    portalocker.unlock(file)
    try:
        yield
    finally:
        _take(file, exclusive=exclusive)
        _held.lock = file, exclusive


def _take(file: IO[str], *, exclusive: bool) -> None:
    """Whoever waits to time goes first. Otherwise overlapping sharers keep it out for minutes."""
    import portalocker  # It is slow to import, and most commands lock nothing.

    flags = portalocker.LOCK_EX if exclusive else portalocker.LOCK_SH
    wanted = partial(open, f"{file.name}.wanted", opener=_create_unless_link)

    def takes_now(own: IO[str], how: portalocker.LockFlags) -> bool:
        try:
            portalocker.lock(own, how | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            return False
        return True

    def gives_way() -> bool:
        if exclusive:
            return False
        with wanted() as own:
            return not takes_now(own, portalocker.LOCK_EX)

    if not gives_way() and takes_now(file, flags):
        return
    deadline = time.monotonic() + _GIVES_WAY_S
    with wanted() as own:
        if exclusive:
            portalocker.lock(own, portalocker.LOCK_SH)
        with while_waiting():
            while gives_way() and time.monotonic() < deadline:
                time.sleep(_POLL_S)
            portalocker.lock(file, flags)


def build_lock(backend: Backend, gpu_uuid: str | None) -> AbstractContextManager[None]:
    """Put around a build. A back end that times kernels as it builds needs the GPU to itself."""
    return gpu_lock(None if backend.builds_in_parallel else gpu_uuid, exclusive=True)


def _create_unless_link(path: str, flags: int) -> int:
    """Other users can write in the temporary folder."""
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, 0o600)


class GpuState(NamedTuple):
    """What would disturb a timing on a GPU."""

    has_company: bool
    """Whether another process is known to be on it."""
    notes: list[str]


def gpu_state(machine: Machine, own_workers: int) -> GpuState:
    """Look for throttling, and for other users of the GPU.

    NVML does not start CUDA, so the coordinator may call this.
    Processes are counted, not matched: in a container NVML gives the host's process ids.
    """
    if machine.gpu_uuid is None:
        return GpuState(False, [])
    import pynvml

    try:
        pynvml.nvmlInit()
        device = pynvml.nvmlDeviceGetHandleByUUID(machine.gpu_uuid)
        has_company = len(pynvml.nvmlDeviceGetComputeRunningProcesses(device)) > own_workers
        reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(device)
        pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        note = f"Other users of the GPU and throttling could not be checked (NVML: {error})."
        return GpuState(False, [note])
    notes = [
        f"The GPU was throttled by {cause}, so times may be high. Ratios come from shuffled rounds."
        for bit, cause in _THROTTLES.items()
        if reasons & bit
    ]
    return GpuState(has_company, [*notes, Note.SHARED_GPU.value] if has_company else notes)


def cpu_disturbances(machine: Machine) -> list[str]:
    """A note if other programs keep the CPU busy. Call this while no worker is running."""
    if machine.device != "cpu":
        return []
    import psutil

    if psutil.cpu_percent(interval=0.1) < _BUSY_CPU_PERCENT:
        return []
    return [BUSY_NOTE]


def used_memory_bytes(device: str) -> int:
    """The memory in use: on a GPU by all processes, and on the CPU by this one."""
    if device == "cpu":
        import psutil

        return int(psutil.Process().memory_info().rss)
    from routetune.evaluators.backends import gpu

    return gpu.used_bytes(device)
