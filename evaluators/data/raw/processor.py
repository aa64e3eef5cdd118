"""A processor as plain data, which a sweep stores and a bundle carries. Loads no library."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from routetune.configs import encoding
from routetune.evaluators.data.raw.image_steps import ImageSteps
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.generation_settings import Rules

PROCESSOR, TOKENIZER, VOCABULARY = "processor.json", "tokenizer.json", "vocab.json"
USUAL_TOKENS = 512
"""The length of a text or an answer, for a model that states no limit."""


@dataclass(frozen=True)
class Layer:
    """A step after the pooling: a dense layer, or "Normalize"."""

    function: str
    """What follows the product, as PyTorch names it."""
    weight: bytes = b""
    """In fp32, with a row for each output. Empty for no product."""
    bias: bytes = b""


@dataclass(frozen=True)
class TextSteps:
    """What is done to a text, beside what `tokenizer.json` says."""

    max_tokens: int | None = None
    """Of the longest text that the model takes."""
    pad_id: int = 0
    pads_left: bool = False
    prefix: str = ""
    lower_case: bool = False
    pooling: str = "mean"
    """How a model that returns an embedding for each token is meant to be pooled."""
    cuts: bool = False
    """Whether its own library cuts a longer text unasked, as sentence-transformers does."""
    cuts_left: bool = False
    pools_prefix: bool = True
    layers: tuple[Layer, ...] = ()
    unknown_modules: tuple[str, ...] = ()
    """Those beside the pooling and the layers, which only the model's own graph can hold."""
    dimensions: int | None = None
    """How many of an embedding's values are kept."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    """The prefixes that a caller may name in place of `prefix`."""


@dataclass(frozen=True)
class MelSteps:
    """The sizes of a log-mel spectrogram. Those of its frames are in samples."""

    bands: int
    window: int
    hop: int


@dataclass(frozen=True)
class AudioSteps:
    """What is done to a clip of one channel."""

    sample_rate: int
    min_samples: int
    """A shorter clip is padded with silence."""
    max_samples: int
    """A longer clip is transcribed in pieces."""
    normalizes: bool = False
    mel: MelSteps | None = None
    """None for a model that takes the samples themselves."""
    letters: tuple[str, ...] = ()
    """What each token of a CTC model spells."""


@dataclass(frozen=True)
class AnswerSteps(Rules):
    """How an encoder-decoder model's answer is generated."""

    prefix: tuple[int | None, ...]
    """The decoder's first tokens. None stands for the language's."""
    stop_tokens: tuple[int, ...]
    max_tokens: int
    """Of the prefix and the answer together."""
    vocabulary: int = 0
    """How many tokens there are. Zero where that is not stated."""
    last_token: int | None = None
    """Later ones, which are Whisper's timestamps, are never chosen."""
    languages: Mapping[str, int] = field(default_factory=dict)
    after_language: tuple[int, ...] = ()
    """What follows a language that the caller names, where the rest of `prefix` does not."""


@dataclass(frozen=True)
class Head:
    """What a model's files say of its last layer."""

    architecture: str = ""
    """Its class in Transformers, such as BertForTokenClassification."""
    problem_type: str = ""
    """As in Transformers. It decides what turns logits into scores."""
    pair_activation: str = ""
    """The one that a cross-encoder's files name, as PyTorch does."""
    reads_pairs: bool | None = None
    """As its files say, or else as its samples show."""


@dataclass(frozen=True)
class Processor:
    """How raw data become a model's inputs. It has steps for text, for images or for audio."""

    text: TextSteps | None = None
    image: ImageSteps | None = None
    classes: tuple[tuple[str, ...], ...] = ()
    """The names that each of the model's classes goes by."""
    audio: AudioSteps | None = None
    answer: AnswerSteps | None = None
    head: Head | None = None
    """None in what version 0.2 stored, whose models therefore stay plain tensors."""

    def labels(self, count: int) -> tuple[str, ...]:
        """The names of so many classes. One that has none is called as in Transformers."""
        own = [names[0] for names in self.classes] if len(self.classes) == count else [""] * count
        return tuple(name or f"LABEL_{number}" for number, name in enumerate(own))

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
            f"Raw data need the package {name.partition('.')[0]}. In routetune's folder, run "
            "pip install '.[data]'."
        ) from None
