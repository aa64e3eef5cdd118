"""Files and folders that appear, change or go in one step."""

import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from routetune.storage.errors import writing


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a draft to write. The target becomes all of it, or stays as it was."""
    draft = _draft_beside(target)
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            publish(draft, target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Give a draft folder to fill. The target becomes all of it, or is not made."""
    draft = _draft_beside(target)
    with writing(target):
        try:
            draft.mkdir(parents=True)
            yield draft
            publish(draft, target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def discard_folder(folder: Path) -> None:
    """Delete a folder. A kill leaves all of it or nothing under its name."""
    shutil.rmtree(folder.rename(folder.with_name(f".removed-{secrets.token_hex(6)}")))


def _draft_beside(target: Path) -> Path:
    """A new name for a draft of the target. Drafts of it that a killed process left are deleted."""
    prefix = f".routetune-{zlib.crc32(os.fsencode(target.name)):08x}"
    for left in target.parent.glob(f"{prefix}-*-*.partial"):
        if _has_ended(left.name.split("-")[2]):
            shutil.rmtree(left, ignore_errors=True)
            with suppress(OSError):
                left.unlink()
    return target.parent / f"{prefix}-{os.getpid()}-{secrets.token_hex(4)}.partial"


def _has_ended(process_id: str) -> bool:
    import psutil

    return process_id.isdecimal() and not psutil.pid_exists(int(process_id))


def publish(draft: Path, target: Path) -> None:
    """Rename a draft to its target, in a way that survives a power cut."""
    sync(draft)
    draft.replace(target)
    sync(target.parent)


def sync(path: Path) -> None:
    """Have a file or a folder's entries written to the disk."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
