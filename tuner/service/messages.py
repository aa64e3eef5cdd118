"""What the server and the process that runs a sweep tell each other."""

import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from routetune.configs.atomic import replacing
from routetune.search.listening import Progress

OUTCOME = b"outcome "
"""What begins the line that holds the JSON of a comparison."""
_PROGRESS = b"progress "
_LIMITS_FILE = "limits.json"


@dataclass(frozen=True)
class RunProgress:
    """Where a running sweep stands. It is `queue.progress` in the sweep's JSON."""

    doing: str
    done: int
    total: int | None
    remaining_s: float | None
    as_of: float
    """When this was said, in seconds since 1970."""


@dataclass(frozen=True)
class Limits:
    """What a request to resume changes. None keeps the sweep's own."""

    budget_s: float | None = None
    max_trials: int | None = None


def progress_line(progress: Progress) -> bytes:
    """A line for the runner's stdout."""
    doing = progress.doing.encode(errors="replace").decode()
    told = RunProgress(doing, progress.done, progress.total, progress.remaining_s, time.time())
    return _PROGRESS + msgspec.json.encode(told) + b"\n"


def parse_progress(line: bytes) -> RunProgress | None:
    """The progress in a line of the runner's, or None if it says something else."""
    try:
        return msgspec.json.decode(line.partition(_PROGRESS)[2], type=RunProgress)
    except msgspec.DecodeError:
        return None


def write_limits(upload: Path, limits: Limits) -> None:
    """Keep them with the sweep's upload, so that they outlast a restart of the server."""
    with replacing(upload / _LIMITS_FILE) as draft:
        draft.write_bytes(msgspec.json.encode(limits))


def read_limits(upload: Path) -> Limits:
    """What `write_limits` last wrote, if anything."""
    path = upload / _LIMITS_FILE
    return msgspec.json.decode(path.read_bytes(), type=Limits) if path.exists() else Limits()
