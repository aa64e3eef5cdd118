"""Image models from Transformers and timm."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from routetune.configs import atomic
from routetune.evaluators.checkpoints import answers, contents, loading
from routetune.evaluators.checkpoints.subject import Subject, as_torch, difference, of_one_call
from routetune.evaluators.data.raw import configuration, pixels
from routetune.evaluators.data.raw.image_settings import POOLED_BY_CLS
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.embed.pooling import pooled_image

_INPUT = "pixel_values"
_AXES, _ALL_AXES = {0: "batch"}, {0: "batch", 2: "height", 3: "width"}
_DIMS = "batch=1,2,8"
_OTHER_SIDES = ((160, 224), (pixels.SHORTEST_SIDE,) * 2, (333, 97))
_SAME = 1e-5
_IMAGENET_CLASSES = 1000
# Of 255. Libraries round differently as they resize. A shift by one pixel is worth ten or more.
_MEAN_LEVELS_APART = 1.0
Transform = Callable[[Image.Image], Array]


def transformers_model(model: Any, folder: Path, target: Path) -> Subject:
    """A Transformers model that takes pixels."""
    if not (folder / configuration.IMAGE_CONFIGURATION).is_file():
        side = getattr(model.config, "image_size", 224)
        return _subject(model, _batches((model.config.num_channels, side, side)), _AXES)[0]
    processor = OwnProcessor(folder)
    own = processor.library
    wide, tall = (processor(picture).shape for picture in _pictures())
    keeps_proportions = wide != tall and hasattr(own, "post_process_object_detection")
    batches = _batches(wide, _OTHER_SIDES if keeps_proportions else ())
    subject, pooling = _subject(model, batches, _ALL_AXES if keeps_proportions else _AXES)
    notes = processor.save(target, pooling)
    longest = max(*wide, *tall)
    dims = _DIMS + f" height=1,1,{longest} width=1,1,{longest}" * keeps_proportions
    questions = answers.of_its_tasks(model, _OurPixels(own, target), _pictures(), dims)
    return replace(subject, notes=notes, questions=questions)


class OwnProcessor:
    """A Transformers checkpoint's image processor. It needs no weights."""

    def __init__(self, folder: Path) -> None:
        import transformers

        self._folder = folder
        self.library = transformers.AutoImageProcessor.from_pretrained(folder, **loading.LOCAL)

    def __call__(self, image: Image.Image) -> Array:
        return np.asarray(self.library(image, return_tensors="pt")[_INPUT][0])

    def save(self, target: Path, pooling: str = "") -> list[str]:
        """Put ours beside the export, or return why it cannot stand in."""
        with atomic.draft_folder(target / "processor") as draft:
            self.library.save_pretrained(draft)  # With the defaults that its file leaves out.
            shutil.copyfile(self._folder / "config.json", draft / "config.json")
            notes = _save_processor(draft, target, self, is_imagenet=False, pooling=pooling)
        return [note.replace(str(draft), str(self._folder)) for note in notes]


class _OurPixels:
    """The library's processor, with our pixels: `_agrees` has allowed for how they are rounded."""

    def __init__(self, own: Any, target: Path) -> None:
        self._own, self._target = own, target

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def __call__(self, image: Image.Image) -> Array:
        steps = Processor.load(self._target).image
        assert steps is not None
        return pixels.prepare(image, steps)

    def batch(self, image: Image.Image) -> Any:
        """What the model takes for one image."""
        return torch.from_numpy(self(image)[None])


def _subject(model: Any, batches: Sequence[Tensors], axes: dict[int, str]) -> tuple[Subject, str]:
    """Also return the pooling that makes the library's embedding of the last hidden state.

    If none does, the embedding is an output too.
    """

    def run(inputs: dict[str, Any]) -> dict[str, Any]:
        outputs = dict(model(**inputs))
        if "pooler_output" in outputs:
            outputs["embedding"] = outputs["pooler_output"].flatten(1)
        return outputs

    if model.config.model_type in POOLED_BY_CLS and getattr(model, "pooler", None):
        model.pooler = None  # Its weights are often not trained, or not even saved.
    found = run(as_torch(batches[1]))
    wanted: list[str] = [name for name in ("logits", "pred_boxes") if name in found]
    pooling = ""
    if "embedding" in found and not wanted:
        states, expected = (found[name].numpy() for name in ("last_hidden_state", "embedding"))
        ways = ("cls", "mean")
        apart = {how: difference(pooled_image(states, how), expected) for how in ways}
        pooling = next((how for how in ways if apart[how] < _SAME), "")
        wanted = ["last_hidden_state"] + ["embedding"] * (not pooling)
    return of_one_call(model, run, batches, axes, *wanted), pooling


def timm_model(folder: Path, target: Path) -> Subject:
    """A timm model, at the size that it was trained for."""
    import timm

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).float().eval()
    steps = timm.data.resolve_model_data_config(model)
    own = timm.data.create_transform(**steps)
    is_imagenet = timm.data.infer_imagenet_subset(model) == "imagenet-1k"
    notes = save_transform(own, folder, target, is_imagenet=is_imagenet)
    name, batches = "logits" if model.num_classes else "embedding", _batches(steps["input_size"])
    subject = of_one_call(model, lambda inputs: {name: model(inputs[_INPUT])}, batches, _AXES, name)
    questions = answers.of_its_tasks(model, _OurPixels(own, target), _pictures(), _DIMS)
    return replace(subject, notes=notes, questions=questions)


def save_transform(own: Any, folder: Path, target: Path, *, is_imagenet: bool = False) -> list[str]:
    """Put ours beside the export in place of timm's, or return why it cannot stand in."""
    return _save_processor(folder, target, lambda image: own(image).numpy(), is_imagenet)


def _batches(shape: Sequence[int], sides: Sequence[Sequence[int]] = ()) -> list[Tensors]:
    """Three, each of this shape or with its own height and width."""
    generator = np.random.default_rng(0)
    sizes = zip((2, 1, 3), sides or [shape[1:]] * 3, strict=True)
    return [
        {_INPUT: generator.standard_normal((n, shape[0], *own), np.float32)} for n, own in sizes
    ]


def _save_processor(
    folder: Path, target: Path, own: Transform, is_imagenet: bool, pooling: str = ""
) -> list[str]:
    """Put the processor beside the export, if it gives the library's own pixels. Return notes."""
    try:
        processor = configuration.read(folder, any_kind=True)
    except ModelError as error:
        loading.copy_settings(folder, target)  # Raw data are then refused with this cause.
        return [str(error)]
    if processor is None or not _agrees(processor, own):
        return ["Its image processor does more than resize, crop and normalize: give .npz files."]
    if pooling and processor.image:
        processor = replace(processor, image=replace(processor.image, pooling=pooling))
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
