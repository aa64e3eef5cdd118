"""Hashes of the files that make a sweep what it is. Loads no runtime."""

import hashlib
import re
from pathlib import Path

from routetune.evaluators.errors import ModelError


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sample_files(path: Path) -> list[Path]:
    """One .npz, or those in a folder, with numbers in their names ordered by value."""
    if not path.exists():
        raise ModelError(f"{path} does not exist. Give an .npz file, or a folder of them.")
    if not path.is_dir():
        return [path]
    files = [f for f in path.iterdir() if f.suffix.lower() == ".npz" and f.name[0] != "."]
    if not files:
        raise ModelError(f"{path} holds no .npz files. Save each sample there with numpy.savez.")
    return sorted(files, key=lambda f: (re.sub(r"\d+", lambda m: m[0].zfill(20), f.name), f.name))


def fingerprint(files: list[Path]) -> str:
    try:
        return hashlib.sha256(" ".join(map(file_sha256, files)).encode()).hexdigest()
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}. Put it back.") from None
