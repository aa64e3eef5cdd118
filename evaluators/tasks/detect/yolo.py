"""The processor of a YOLO file, from the metadata that Ultralytics and YOLOv5 write into it."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from routetune.configs.settings import Settings
from routetune.evaluators.data.raw.image_steps import Detector, ImageSteps
from routetune.evaluators.data.raw.processor import Head, Processor
from routetune.evaluators.data.raw.sizes import Asked
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import TensorSpec, describe

_BILINEAR, _GREY, _USUAL_SIDE = 2, 114, 640
_STRIDES = (8, 16, 32)
_V5_ANCHORS = 3
# These have the defaults of each project's own prediction.
_CANDIDATES = Detector("", has_centres=True, one_class_each=True, most=300, clips=True)
_V8 = replace(_CANDIDATES, is_transposed=True)
_V5 = replace(_CANDIDATES, columns="objectness", suppresses_above=0.45, most=1000)
_FINISHED = replace(_CANDIDATES, columns="score and class", has_centres=False)
_RT_DETR = replace(_CANDIDATES, is_fractional=True, suppresses_above=1.0, clips=False)


def is_described(metadata: Mapping[str, str]) -> bool:
    """Whether one of those exporters wrote the model."""
    return metadata.keys() >= {"names", "stride"}


def described(
    metadata: Mapping[str, str],
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    settings: Settings,
) -> Processor:
    """The steps and the classes of a model that `is_described`."""
    if (kind := metadata.get("task", "detect")) != "detect" or len(outputs[0].dims or "???") != 3:
        raise ModelError(
            f"This YOLO model's task is {kind!r:.40}, with {describe(outputs)}, and only detection "
            "is built in. Give its samples as .npz files."
        )
    names = _stated(metadata, "names", dict | list)
    names = [names.get(n, "") for n in range(len(names))] if isinstance(names, dict) else names
    steps = letterboxing(inputs, settings, _stated(metadata, "imgsz", list | tuple))
    detector = _layout(metadata, outputs[0], len(names))
    if detector.is_fractional:
        steps = replace(steps, letterbox=None)
    steps = replace(steps, detector=replace(detector, boxes=outputs[0].name))
    return Processor(image=steps, classes=tuple((str(name),) for name in names), head=Head())


def letterboxing(
    inputs: Sequence[TensorSpec], settings: Settings, stated: Sequence[Any] = ()
) -> ImageSteps:
    """RGB from 0 to 1, at the size that the model or the flags give, or else the `stated` one."""
    spec = inputs[0]
    if len(spec.dims or ()) != 4:
        raise ModelError(f"{describe(inputs)} is no batch of images. Give .npz files.")
    usual = stated if [type(side) for side in stated] == [int, int] else (_USUAL_SIDE,) * 2
    channels, *asked = (Asked.of(spec, axis, inputs, settings).opt for axis in (1, 2, 3))
    size = (asked[0] or usual[0], asked[1] or usual[1])
    mean, std = ((each,) * (1 if channels == 1 else 3) for each in (0.0, 1.0))
    return ImageSteps(size, _BILINEAR, None, 1 / 255, mean, std, letterbox=_GREY, antialiases=False)


def by_candidates(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> Detector | None:
    """The layout of a file without metadata, if it has just as many candidates as YOLO's grids."""
    if len(inputs) != 1 or len(outputs) != 1:
        return None
    sides, sizes = (inputs[0].dims or ())[2:], (outputs[0].dims or ())[1:]
    known = [each for each in (*sides, *sizes) if isinstance(each, int)]
    if not len(sides) == len(sizes) == 2 or len(known) != 4:
        return None
    height, width, rows, columns = known
    cells = sum((height // stride) * (width // stride) for stride in _STRIDES)
    if columns == cells and rows > 4:
        return replace(_V8, boxes=outputs[0].name)
    is_v5 = rows == _V5_ANCHORS * cells and columns > 5
    return replace(_V5, boxes=outputs[0].name) if is_v5 else None


def _layout(metadata: Mapping[str, str], output: TensorSpec, classes: int) -> Detector:
    _, rows, columns = output.dims or (None,) * 3
    is_finished = metadata.get("end2end") == "True" or _stated(metadata, "args", dict).get("nms")
    if "rtdetr" in (metadata.get("head") or metadata.get("description", "")).lower():
        return replace(_RT_DETR, columns="score and class") if columns == 6 else _RT_DETR
    if "task" not in metadata:  # YOLOv5 writes none.
        detector, width, expected = _V5, columns, 5 + classes
    elif is_finished or columns == 6:
        detector, width, expected = _FINISHED, columns, 6
    else:
        detector, width, expected = _V8, rows, 4 + classes
    if isinstance(width, int) and width != expected:
        raise ModelError(
            f"The model's metadata names {classes} classes, so each box should have {expected} "
            f"values, but it gives {describe([output])}. Export it again, or give .npz files."
        )
    return detector


def _stated(metadata: Mapping[str, str], key: str, kind: Any) -> Any:
    """The exporters write Python's literals. One that is not there is empty."""
    if key not in metadata:
        return {}
    try:
        value = ast.literal_eval(metadata[key])
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        value = None
    if not isinstance(value, kind):
        raise ModelError(f"The '{key}' in the model's metadata cannot be read. Export it again.")
    return value
