"""Keeps some of the user's texts or images as they came, to time the call that users make."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.data.raw.texts import Item

T = TypeVar("T")
_TEXTS = "requests.json"
_IMAGES = "requests-*.npy"
_MOST_TEXTS, _MOST_IMAGES = 2048, 32


def write(folder: Path, processor: Processor, items: Sequence[Item]) -> None:
    """They are kept in order of size, so that a `spread` of them is like the whole."""
    if processor.text and items:
        texts = sorted(items, key=lambda item: len("".join(item)))
        (folder / _TEXTS).write_bytes(msgspec.json.encode(spread(texts, _MOST_TEXTS)))
    elif processor.image:
        files = sorted((Path(str(item)) for item in items), key=lambda path: path.stat().st_size)
        for number, file in enumerate(spread(files, _MOST_IMAGES)):
            np.save(folder / _IMAGES.replace("*", f"{number:02}"), np.fromfile(file, np.uint8))


def files(folder: Path) -> list[Path]:
    """Those that `write` left."""
    return sorted([*folder.glob(_TEXTS), *folder.glob(_IMAGES)])


def copy(source: Path, target: Path) -> None:
    """From one folder to another."""
    for file in files(source):
        shutil.copyfile(file, target / file.name)


def read(folder: Path) -> Sequence[Item | bytes]:
    """Texts, pairs, or the bytes of image files."""
    if (folder / _TEXTS).exists():
        texts: list[Item] = msgspec.json.decode((folder / _TEXTS).read_bytes(), type=list[Item])
        return texts
    return [np.load(file).tobytes() for file in files(folder)]


def spread(items: Sequence[T], most: int) -> list[T]:
    """The middle one of each of so many equal runs."""
    count = min(most, len(items))
    return [items[(2 * n + 1) * len(items) // (2 * count)] for n in range(count)]
