"""How an image becomes a model's input, and how its outputs are read. Loads no library."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Detector:
    """Where a detector's outputs keep their boxes, scores and classes."""

    boxes: str
    scores: str | None = None
    """None where the scores follow the box in its own row."""
    classes: str | None = None
    count: str | None = None
    """The output that says how many detections are filled in."""
    is_transposed: bool = False
    columns: str = "classes"
    """What follows a box: a score for each of the "classes"; "objectness" and then those; or a
    "score and class"."""
    activation: str = ""
    """What turns logits into scores: "sigmoid", or "softmax" with a last class for no object."""
    has_centres: bool = False
    is_fractional: bool = False
    """Whether boxes are in fractions of the input, not pixels."""
    one_class_each: bool = False
    """Whether a box counts only for its best class."""
    most: int = 100
    """How many detections an image may have."""
    suppresses_above: float = 0.7
    """The overlap at which a candidate repeats a better one."""
    clips: bool = False
    """Whether boxes end at the image's edges."""

    @property
    def has_repeats(self) -> bool:
        """A set predictor, which gives logits, finds each object once. So do finished rows."""
        return not self.activation and self.columns != "score and class"

    @property
    def outputs(self) -> list[str]:
        """The names of those that it reads."""
        return [name for name in (self.boxes, self.scores, self.classes, self.count) if name]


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
    longest: int | None = None
    """The longer side is at most this, even if the shorter one then falls short of `resize`."""
    multiple: int = 1
    """Sides that follow the image's are rounded down to a multiple of this."""
    letterbox: int | None = None
    """The grey around an image that is scaled to fit within `resize`, and not stretched to it."""
    antialiases: bool = True
    """OpenCV's resizing does not."""
    pooling: str = ""
    """What makes an embedding of the last hidden state: its "cls" token or its "mean", if known."""
    detector: Detector | None = None

    @property
    def size(self) -> tuple[int, int] | None:
        """The input's height and width, if they are the same for every image."""
        size = self.crop or self.resize
        return size if isinstance(size, tuple) else None
