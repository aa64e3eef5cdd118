"""Turns a failure to write into a message."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from routetune.configs.errors import InputError, MachineError


class StorageError(InputError):
    """The work folder, or another path that the user named, cannot serve the request."""


class DiskFullError(MachineError):
    """A write failed for want of room."""

    @classmethod
    def at(cls, path: object, code: int | None = errno.ENOSPC) -> "DiskFullError":
        cause = f"There is no room on the disk for {path}"
        fix = "Free some space"
        if code == errno.EFBIG:
            cause = f"Writing {path} went over the limit on a file's size"
            fix = "Raise `ulimit -f`"
        return cls(f"{cause}. Finished trials are safe. {fix}, then run the command again.")


def is_disk_full(error: OSError) -> bool:
    """Whether the error is a full disk, a spent quota or a limit on a file's size."""
    is_short_write = error.errno is None and " requested and " in str(error)  # NumPy gives no code.
    return is_short_write or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def machine_fault(error: OSError, path: object) -> MachineError | None:
    """The error as a message, if it is the machine's fault and may pass."""
    if is_disk_full(error):
        return DiskFullError.at(path, error.errno)
    if error.errno in (errno.EIO, errno.EMFILE, errno.ENFILE, errno.ESTALE):
        return MachineError(
            f"This machine failed at {path}: {error.strerror}. Finished trials are safe. Check the "
            "disk and `ulimit -n`, then run the command again."
        )
    return None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write into a message."""
    try:
        yield
    except OSError as error:
        refusal = StorageError(f"Cannot write {path}: {error.strerror}. Choose another path.")
        raise machine_fault(error, path) or refusal from None
