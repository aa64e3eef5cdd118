"""Image models from Transformers and timm."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from routetune.configs import atomic
from routetune.evaluators.checkpoints import contents, loading
from routetune.evaluators.checkpoints.subject import Subject, of_one_call
from routetune.evaluators.data.raw import configuration, pixels
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.tensors import Array, Tensors

_INPUT = "pixel_values"
_AXES = {0: "batch"}
_IMAGENET_CLASSES = 1000
# Of 255. Libraries round differently as they resize. A shift by one pixel is worth ten or more.
_MEAN_LEVELS_APART = 1.0
Transform = Callable[[Image.Image], Array]


def transformers_model(model: Any, folder: Path, target: Path) -> Subject:
    """A Transformers model that takes pixels."""
    import transformers

    notes = []
    if (folder / configuration.IMAGE_CONFIGURATION).is_file():
        own = transformers.AutoImageProcessor.from_pretrained(folder, **loading.LOCAL)

        def transform(image: Image.Image) -> Array:
            return np.asarray(own(image, return_tensors="pt")[_INPUT][0])

        shape = transform(_pictures()[0]).shape
        with atomic.draft_folder(target / "processor") as draft:
            own.save_pretrained(draft)  # With the defaults that its file leaves out.
            shutil.copyfile(folder / "config.json", draft / "config.json")
            notes = _save_processor(draft, target, transform, is_imagenet=False)
    else:
        side = getattr(model.config, "image_size", 224)
        shape = (model.config.num_channels, side, side)
    subject = of_one_call(model, lambda inputs: model(**inputs), _batches(shape), _AXES)
    return replace(subject, notes=notes)


def timm_model(folder: Path, target: Path) -> Subject:
    """A timm model, at the size that it was trained for."""
    import timm

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).float().eval()
    steps = timm.data.resolve_model_data_config(model)
    own = timm.data.create_transform(**steps)
    is_imagenet = timm.data.infer_imagenet_subset(model) == "imagenet-1k"
    notes = _save_processor(folder, target, lambda image: own(image).numpy(), is_imagenet)
    name, batches = "logits" if model.num_classes else "embedding", _batches(steps["input_size"])
    subject = of_one_call(model, lambda inputs: {name: model(inputs[_INPUT])}, batches, _AXES, name)
    return replace(subject, notes=notes)


def _batches(shape: Sequence[int]) -> list[Tensors]:
    generator = np.random.default_rng(0)
    return [{_INPUT: generator.standard_normal((size, *shape), np.float32)} for size in (2, 1, 3)]


def _save_processor(folder: Path, target: Path, own: Transform, is_imagenet: bool) -> list[str]:
    """Put the processor beside the export, if it gives the library's own pixels. Return notes."""
    try:
        processor = configuration.read(folder, any_kind=True)
    except ModelError as error:
        loading.copy_settings(folder, target)  # Raw data are then refused with this cause.
        return [str(error)]
    if processor is None or not _agrees(processor, own):
        return ["Its image processor does more than resize, crop and normalize: give .npz files."]
    classes = processor.classes
    has_imagenet_names = len(classes) == _IMAGENET_CLASSES and "tench" in classes[0]
    if (has_imagenet_names or (is_imagenet and not classes)) and contents.can_export("timm"):
        processor = replace(processor, classes=_imagenet_classes())
    processor.save(target)
    return []


def _agrees(processor: Processor, own: Transform) -> bool:
    steps = processor.image
    if steps is None:
        return False
    for picture in _pictures():
        picture = picture.convert("L") if len(steps.mean) == 1 else picture
        ours, theirs = pixels.prepare(picture, steps), own(picture)
        if ours.shape != theirs.shape:
            return False
        if np.abs(ours - theirs).mean() * max(steps.std) / steps.scale > _MEAN_LEVELS_APART:
            return False
    return True


def _imagenet_classes() -> tuple[tuple[str, ...], ...]:
    """With WordNet's ids, which name the folders of the data set and of its subsets."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    described = ((name, info.label_name_to_description(name)) for name in info.label_names())
    return tuple(tuple(dict.fromkeys([text, *text.split(", "), name])) for name, text in described)


def _pictures() -> list[Image.Image]:
    """Waves of three colours, wide and tall, in which a wrong crop or size shows."""
    pictures = []
    for height, width in ((301, 457), (390, 283)):
        down, across = np.mgrid[:height, :width]
        waves = np.stack([np.sin(across / 7), np.sin(down / 8), np.sin((across + down) / 11)], -1)
        pictures.append(Image.fromarray((127.5 + 120 * waves).astype(np.uint8)))
    return pictures
