"""Keeps tensors on disk between jobs."""

import hashlib
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from routetune.evaluators.model.tensors import Array, Tensors


def write(path: Path, tensors: Mapping[str, Array]) -> None:
    """Write an `.npz` file. NumPy's own writer takes some names for its arguments."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _storable(array), allow_pickle=False)


def read(path: Path) -> Tensors:
    """Read all of an `.npz` file."""
    with np.load(path) as archive:
        return dict(archive)


def _storable(array: Array) -> Array:
    """ONNX Runtime gives strings as objects."""
    return array.astype(str) if array.dtype.kind == "O" else array


class TensorFolder:
    """Tensors by name, each read when it is asked for. One job at a time may add to them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def __getitem__(self, name: str) -> Array:
        array: Array = np.load(self._path(name))
        return array

    def __contains__(self, name: object) -> bool:
        return self._path(str(name)).exists()

    def add(self, tensors: Mapping[str, Array]) -> None:
        """Store those that are not here yet."""
        for name, array in tensors.items():
            if name not in self:
                np.save(self._path(name), _storable(array), allow_pickle=False)

    def _path(self, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.npy"
