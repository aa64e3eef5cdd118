"""Files and folders that appear, change or go in one step. Each is a hidden draft until then."""

import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from routetune.configs.disk import writing


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a draft to write. The target becomes all of it, or stays as it was."""
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target)
        with _draft(target) as draft:
            yield draft
            publish(draft, target)


@contextmanager
def cache_file(target: Path) -> Iterator[BinaryIO]:
    """The same for a file that can be made again, so this does not wait for the disk."""
    with _draft(target) as draft:
        with draft.open("wb") as file:
            yield file
        draft.replace(target)


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Give a draft folder to fill. The target becomes all of it, or is not made."""
    with writing(target):
        _remove_abandoned(target)
        with draft_folder(target) as draft:
            yield draft
            publish(draft, target)


@contextmanager
def draft_folder(target: Path) -> Iterator[Path]:
    """Give an empty folder beside the target. Unless it is passed to `keep`, it is removed."""
    with _draft(target) as draft:
        # Not mkdtemp, whose folders the other users of a shared work folder could not read.
        draft.mkdir(parents=True)
        yield draft


def keep(draft: Path, name: str) -> Path:
    """Name a draft folder. If another process has made that folder meanwhile, that one stays."""
    target = draft.with_name(name)
    try:
        draft.rename(target)
    except OSError:
        if not target.is_dir():
            raise
    os.utime(target)  # `tune clean` spares what a running command has touched.
    return target


@contextmanager
def _draft(target: Path) -> Iterator[Path]:
    draft = target.with_name(f"{_prefix(target)}-{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        yield draft
    finally:
        _remove(draft)


def _remove(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        draft.unlink()


def discard_folder(folder: Path) -> None:
    """Delete a folder. A kill leaves all of it or nothing under its name."""
    shutil.rmtree(folder.rename(folder.with_name(f".removed-{secrets.token_hex(6)}")))


def is_draft(path: Path) -> bool:
    """Whether a process is still writing it, or was killed as it did."""
    return path.name.startswith(".routetune-")


def _prefix(target: Path) -> str:
    return f".routetune-{zlib.crc32(os.fsencode(target.name)):08x}"


def _remove_abandoned(target: Path) -> None:
    """Delete the drafts of a target that killed processes left."""
    for left in target.parent.glob(f"{_prefix(target)}-*-*.partial"):
        import psutil  # It is slow to import, and there is seldom a draft.

        process_id = left.name.split("-")[2]
        if process_id.isdecimal() and not psutil.pid_exists(int(process_id)):
            _remove(left)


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
