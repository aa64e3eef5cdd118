"""Stores prepared data in folders that are named by the hash of their files."""

from collections.abc import Callable
from pathlib import Path

from routetune.configs import atomic
from routetune.evaluators.model.fingerprint import folder_sha256


def stored(store: Path, write: Callable[[Path], object]) -> Path:
    """Have a new folder filled, and return it. It appears in the store whole or not at all."""
    with atomic.draft_folder(store / "prepared") as draft:
        write(draft)
        return atomic.keep(draft, folder_sha256(draft, sorted(draft.iterdir()))[:16])
