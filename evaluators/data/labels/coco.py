"""Reads the annotations of a detection data set in COCO's JSON."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from routetune.evaluators.data.labels import keys
from routetune.evaluators.model.tensors import Array


class _Image(msgspec.Struct):
    """An entry of `images`."""

    id: int | str
    width: float = 0
    height: float = 0
    file_name: str = ""


class _Annotation(msgspec.Struct):
    """One labelled object."""

    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0


class _Category(msgspec.Struct):
    """An entry of `categories`."""

    id: int


class _Document(msgspec.Struct):
    """The parts of a COCO file that a score needs."""

    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


@dataclass(frozen=True)
class Annotated:
    """One image's objects."""

    size: tuple[float, float]
    """Its width and height, or zeros."""
    objects: Array
    """A row for each: left, top, right, bottom, its category's id, and whether it is a crowd."""
    categories: Sequence[int]
    """The ids of all the data set's categories, in order."""


def read(path: Path, text: str, names: Sequence[str]) -> Array:
    """An `Annotated` for each row, in order, or by name if samples are named after images."""
    document = msgspec.json.decode(text, type=_Document, strict=False)
    objects = defaultdict(list)
    for each in document.annotations:
        left, top, width, height = each.bbox
        corners = (left, top, left + width, top + height)
        objects[each.image_id].append((*corners, each.category_id, each.iscrowd))
    images = document.images
    columns = {0: [each.file_name for each in images], 1: [str(each.id) for each in images]}
    if found := keys.match(path, columns, names):
        images = [images[place] for place in found[1]]
    used = {each.category_id for each in document.annotations}
    categories = sorted(used | {each.id for each in document.categories})
    return np.array(
        [
            Annotated(
                (image.width, image.height),
                np.array(objects[image.id], np.float64).reshape(-1, 6),
                categories,
            )
            for image in images
        ],
        object,
    )


def write(images: Sequence[Annotated], path: Path) -> None:
    """Store these images' objects, so that `read` gives them again in this order."""
    document = _Document([], [], [_Category(each) for each in images[0].categories])
    for number, image in enumerate(images, 1):
        document.images.append(_Image(number, *image.size))
        for left, top, right, bottom, category, is_crowd in image.objects.tolist():
            box = (left, top, right - left, bottom - top)
            document.annotations.append(_Annotation(number, int(category), box, int(is_crowd)))
    path.write_bytes(msgspec.json.encode(document))
