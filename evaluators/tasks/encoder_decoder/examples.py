"""The texts or clips that a model in parts is run on, as a folder. This loads no runtime."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from routetune.configs import encoding
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.tensors import Array

LISTING = "examples.json"
Example = str | Array


@dataclass(frozen=True)
class _Listing:
    texts: tuple[str | None, ...]
    """None stands for a clip, which has a file of its own."""
    labels: tuple[str, ...] | None


class Examples:
    """Texts, or clips at the model's sample rate, with any right answers."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            listing = encoding.decode((folder / LISTING).read_text("utf-8"), _Listing)
        except (OSError, ValueError, encoding.DecodeError):
            raise ModelError(f"The samples in {folder} are gone. Run the sweep again.") from None
        self._texts = listing.texts
        self.labels = listing.labels

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, number: int) -> Array:
        """A clip's samples, or a text as an array with no axes."""
        text = self._texts[number]
        return np.load(self._folder / f"clip-{number}.npy") if text is None else np.array(text)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))


def write(folder: Path, examples: Iterable[Example], labels: Sequence[str] | None) -> None:
    """Store examples for `Examples` to read. Only one clip is held at a time."""
    texts = []
    for number, example in enumerate(examples):
        texts.append(example if isinstance(example, str) else None)
        if not isinstance(example, str):
            np.save(folder / f"clip-{number}.npy", example)
    listing = _Listing(tuple(texts), None if labels is None else tuple(labels))
    (folder / LISTING).write_text(encoding.encode(listing), "utf-8")
