"""Turns image files into a model's input, with Pillow."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from routetune.evaluators.data.raw.processor import ImageSteps, data_library
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.specs import TensorSpec, describe
from routetune.evaluators.model.tensors import Array

if TYPE_CHECKING:
    from PIL.Image import Image


def image_input(inputs: Sequence[TensorSpec], steps: ImageSteps) -> TensorSpec:
    """The input that takes images. The model must need no other."""
    required = [spec for spec in inputs if spec.default is None]
    channels = len(steps.mean)
    if len(required) == 1 and np.dtype(required[0].dtype).kind == "f":
        dims = required[0].dims or ()
        if len(dims) == 4 and (dims[1] == channels or not isinstance(dims[1], int)):
            return required[0]
    raise ModelError(
        f"The processor gives floats, as batch x {channels} x height x width, but the model takes "
        f"{describe(inputs)}. Give its samples as .npz files."
    )


def read(path: Path) -> "Image":
    """The image as a viewer shows it: upright, and in 8-bit RGB."""
    pillow, operations = data_library("PIL.Image"), data_library("PIL.ImageOps")
    try:
        with pillow.open(io.BytesIO(path.read_bytes())) as stored:
            image: Image = operations.exif_transpose(stored)
        if image.mode.startswith("I;16"):  # Pillow's own conversion clips these at 255.
            image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise ValueError("its 32-bit values have no set range")
        return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        is_unknown = isinstance(error, pillow.UnidentifiedImageError)
        cause = "its format is not known" if is_unknown else first_line(error)
        raise ModelError(
            f"{path} cannot be read as an image: {cause}. Save it again as JPEG or PNG, or move "
            "it out of the folder."
        ) from None


def prepare(image: "Image", steps: ImageSteps) -> Array:
    """An image's values, as channels x height x width."""
    if len(steps.mean) == 1:
        image = image.convert("L")
    if steps.resize is not None:
        image = image.resize(_resized(image.size, steps.resize), steps.resample)
    if steps.crop is not None:
        height, width = steps.crop
        margins = ((image.width - width) / 2, (image.height - height) / 2)
        left, top = (round(each) if steps.rounds_crop else int(each) for each in margins)
        image = image.crop((left, top, left + width, top + height))
    values = np.atleast_3d(np.asarray(image, np.float64)) * steps.scale
    return np.asarray(((values - steps.mean) / steps.std).transpose(2, 0, 1), np.float32)


def _resized(size: tuple[int, int], wanted: tuple[int, int] | int) -> tuple[int, int]:
    """A width and a height, as Pillow orders them."""
    if not isinstance(wanted, int):
        return wanted[1], wanted[0]
    width, height = size
    longer = int(wanted * max(size) / min(size))
    return (wanted, longer) if width <= height else (longer, wanted)
