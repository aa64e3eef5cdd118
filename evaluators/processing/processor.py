"""A processor as plain data, which a sweep stores and a bundle carries. Loads no library."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from routetune.configs import encoding
from routetune.evaluators.errors import ModelError

PROCESSOR, TOKENIZER = "processor.json", "tokenizer.json"


@dataclass(frozen=True)
class TextSteps:
    """What is done to a text, beside what `tokenizer.json` says."""

    max_tokens: int | None = None
    pad_id: int = 0
    pads_left: bool = False
    prefix: str = ""
    lower_case: bool = False
    pooling: str = "mean"
    """How a model that returns an embedding for each token is meant to be pooled."""


@dataclass(frozen=True)
class ImageSteps:
    """What is done to an image, in this order."""

    resize: tuple[int, int] | int | None
    """A height and a width, or the length of the shorter side."""
    resample: int
    """One of Pillow's filters."""
    crop: tuple[int, int] | None
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    rounds_crop: bool = False
    """Whether an odd margin is rounded to even, as timm does. Transformers rounds it down."""


@dataclass(frozen=True)
class Processor:
    """How raw data become a model's inputs. It has steps for text or for images."""

    text: TextSteps | None = None
    image: ImageSteps | None = None
    classes: tuple[tuple[str, ...], ...] = ()
    """The names that each of the model's classes goes by."""

    def save(self, folder: Path) -> None:
        """Write it into the folder. Its tokenizer belongs beside it."""
        (folder / PROCESSOR).write_text(encoding.encode(self), "utf-8")

    @staticmethod
    def load(folder: Path) -> "Processor":
        """Read one that was saved."""
        path = folder / PROCESSOR
        try:
            return encoding.decode(path.read_text("utf-8"), Processor)
        except (OSError, ValueError, encoding.DecodeError) as error:
            raise ModelError(f"{path} cannot be read as a processor: {error}. Move it.") from None


def data_library(name: str) -> ModuleType:
    """Import one of the `data` extra's libraries, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ModelError(
            "Text and images need tokenizers and Pillow. In routetune's folder, run "
            "pip install '.[data]'."
        ) from None
