"""A work folder's locks. They also tell a cleaner which files a running command may be using.

Each command that writes holds a lock file of its own, whose time is when it began. It creates or
touches every file that it takes up, before the ledger names it. So whatever is older than all the
held locks is not in use.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from routetune.configs.disk import writing
from routetune.storage.errors import BusyError

_PREFIX = "active-"
# A lock file exists for an instant before it is held.
_STALE_AFTER_S = 60


@contextmanager
def locked(path: Path, busy: str | None = None) -> Iterator[None]:
    """Wait for a lock file or, given what to say when it is `busy`, refuse at once."""
    import portalocker  # It is slow to import, and most commands lock nothing.

    flags = portalocker.LOCK_EX
    if busy:
        flags |= portalocker.LOCK_NB
    lock = portalocker.Lock(path, flags=flags, fail_when_locked=True)
    try:
        with writing(path.parent.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
    except portalocker.AlreadyLocked:
        raise BusyError(busy) from None
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    """Whether a process holds this lock file. Asking holds it for an instant."""
    if not path.exists():
        return False
    import portalocker

    shared = portalocker.LOCK_SH | portalocker.LOCK_NB
    try:
        with portalocker.Lock(path, "r", flags=shared, fail_when_locked=True):
            return False
    except portalocker.AlreadyLocked:
        return True
    except FileNotFoundError:
        return False


@contextmanager
def active(locks: Path) -> Iterator[None]:
    """Mark this command as running. The mark ends with the process, however that ends."""
    with marked(locks / f"{_PREFIX}{secrets.token_hex(8)}"):
        yield


@contextmanager
def marked(path: Path) -> Iterator[None]:
    """Hold a lock file that no other process takes, for `is_held` to see, and then delete it."""
    try:
        with locked(path):
            yield
    finally:
        with suppress(OSError):
            path.unlink()


def take_up(path: Path) -> None:
    """Say that this command uses a file or folder which it did not create."""
    with writing(path), suppress(FileNotFoundError):
        os.utime(path)


def idle_before(locks: Path) -> float:
    """The time before which a file was last touched, if no running command can be using it."""
    earliest = time.time()
    for path in locks.glob(f"{_PREFIX}*"):
        with suppress(FileNotFoundError):
            began = path.stat().st_mtime
            if is_held(path):
                earliest = min(earliest, began)
            elif began < time.time() - _STALE_AFTER_S:
                path.unlink()
    return earliest
