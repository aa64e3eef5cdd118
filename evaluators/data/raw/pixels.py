"""Turns an image into a model's input, with Pillow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from routetune.evaluators.data.raw.image_steps import ImageSteps
from routetune.evaluators.data.raw.processor import data_library
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import TensorSpec, describe
from routetune.evaluators.model.tensors import Array, Tensors

if TYPE_CHECKING:
    from PIL.Image import Image

SHORTEST_SIDE = 64
"""Of an input whose size follows the image's. A stride of 32 then leaves two positions."""
_MASK = "pixel_mask"
Size = tuple[int, int]
"""A width and a height, as Pillow orders them."""


@dataclass(frozen=True)
class Placement:
    """Where an image lies in the model's input."""

    image: Size
    resized: Size
    frame: Size
    """That of the input."""
    corner: tuple[int, int] = (0, 0)
    """Where the resized image begins in the frame. It is negative if the image is cropped."""

    def in_image(self, boxes: Array) -> Array:
        """Boxes in the frame's pixels, as left, top, right and bottom in the image's own."""
        scale = np.divide(self.image, self.resized)
        return np.asarray((boxes - np.tile(self.corner, 2)) * np.tile(scale, 2))


def image_input(inputs: Sequence[TensorSpec], steps: ImageSteps) -> TensorSpec:
    """The input that takes images. The model must need no other, but for a mask of their pixels."""
    required = [spec for spec in inputs if spec.default is None and not _is_mask(spec)]
    channels = len(steps.mean)
    if len(required) == 1 and np.dtype(required[0].dtype).kind == "f":
        dims = required[0].dims or ()
        if len(dims) == 4 and (dims[1] == channels or not isinstance(dims[1], int)):
            return required[0]
    raise ModelError(
        f"The processor gives floats, as batch x {channels} x height x width, but the model takes "
        f"{describe(inputs)}. Give its samples as .npz files."
    )


def batch(rows: Sequence[Array], inputs: Sequence[TensorSpec], steps: ImageSteps) -> Tensors:
    """The model's inputs for prepared images of one size."""
    spec = image_input(inputs, steps)
    values = np.stack(rows, dtype=spec.dtype)
    masks = {
        mask.name: np.ones(_mask_shape(mask, values.shape), mask.dtype)
        for mask in filter(_is_mask, inputs)
    }
    return {spec.name: values, **masks}


def shapes(
    images: tuple[int, ...], inputs: Sequence[TensorSpec], steps: ImageSteps
) -> dict[str, tuple[int, ...]]:
    """The shape of each input, for a batch of images of this shape."""
    masks = {mask.name: _mask_shape(mask, images) for mask in filter(_is_mask, inputs)}
    return {image_input(inputs, steps).name: images, **masks}


def placement(image: Size, steps: ImageSteps) -> Placement:
    """How an image of this size is resized, and then cropped or padded."""
    resized = _resized(image, steps)
    height, width = steps.size or resized[::-1]
    halves = ((width - resized[0]) / 2, (height - resized[1]) / 2)
    left, top = (round(each) if steps.rounds_crop else int(each) for each in halves)
    return Placement(image, resized, (width, height), (left, top))


def prepare(image: "Image", steps: ImageSteps) -> Array:
    """An RGB image's values, as channels x height x width."""
    framed = _framed(image.convert("L") if len(steps.mean) == 1 else image, steps)
    levels = np.arange(256) * steps.scale
    values = np.empty((len(steps.mean), framed.height, framed.width), np.float32)
    for own, band, mean, std in zip(values, framed.split(), steps.mean, steps.std, strict=True):
        np.take(((levels - mean) / std).astype(np.float32), np.asarray(band), out=own, mode="clip")
    return values


def size_of(inputs: Tensors) -> Array:
    """The width and height of a sample's images, whether their channels come first or last."""
    shape = max(inputs.values(), key=lambda value: value.size).shape
    if len(shape) < 3:
        return np.ones(2)
    height, width = shape[-3:-1] if shape[-1] <= 4 < shape[-3] else shape[-2:]
    return np.array([width, height], np.float64)


def _framed(image: "Image", steps: ImageSteps) -> "Image":
    """Only what the frame shows is resized: all of a thin strip could take gigabytes."""
    pillow = data_library("PIL.Image")
    place = placement(image.size, steps)
    start = np.maximum(place.corner, 0)
    end = np.minimum(np.add(place.corner, place.resized), place.frame)
    size = tuple((end - start).tolist())
    box = tuple(
        np.minimum(place.in_image(np.hstack([start, end])), np.tile(image.size, 2)).tolist()
    )
    if steps.antialiases:
        shown = image.resize(size, steps.resample, box)
    else:
        shown = image.transform(size, pillow.Transform.EXTENT, box, steps.resample)
    if shown.size == place.frame:
        return shown
    frame: Image = pillow.new(image.mode, place.frame, (steps.letterbox or 0,) * len(steps.mean))
    frame.paste(shown, tuple(start.tolist()))
    return frame


def _resized(image: Size, steps: ImageSteps) -> Size:
    width, height = image
    if steps.resize is None:
        return image
    if isinstance(steps.resize, int):
        shorter, longer = _sides(min(image), max(image), steps.resize, steps.longest)
        shorter, longer = (side - side % steps.multiple for side in (shorter, longer))
        return (shorter, longer) if width <= height else (longer, shorter)
    if steps.letterbox is None:
        return steps.resize[1], steps.resize[0]
    scale = min(steps.resize[1] / width, steps.resize[0] / height)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def _sides(shorter: int, longer: int, wanted: int, longest: int | None) -> tuple[int, int]:
    """They are rounded as Transformers rounds them. A thin strip is widened, for the model."""
    if longest is None or longer / shorter * wanted <= longest:
        return wanted, int(wanted * longer / shorter)
    exact = longest * shorter / longer
    sides = (
        (shorter, longer)
        if round(exact) == shorter
        else (round(exact), int(exact * longer / shorter))
    )
    return max(sides[0], min(SHORTEST_SIDE, wanted)), min(sides[1], longest)


def _mask_shape(mask: TensorSpec, images: tuple[int, ...]) -> tuple[int, ...]:
    """No image is padded, so a mask is all ones. Optimum fixes its size, which the model scales."""
    sizes = zip((mask.dims or ())[1:], images[2:], strict=True)
    return (images[0], *(dim if isinstance(dim, int) else size for dim, size in sizes))


def _is_mask(spec: TensorSpec) -> bool:
    return spec.name == _MASK and len(spec.dims or ()) == 3
