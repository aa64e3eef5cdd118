"""Finds the processor of a detector whose ONNX file comes with no files that describe it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from routetune.configs.settings import Settings
from routetune.evaluators.data.raw import configuration, image_files, pixels, rows
from routetune.evaluators.data.raw.processor import Head, Processor
from routetune.evaluators.data.raw.sizes import Asked
from routetune.evaluators.data.raw.store import find_processor
from routetune.evaluators.data.samples.expected import ReferenceRunner
from routetune.evaluators.model import signature
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.tasks.detect import layouts, yolo

_EXAMPLES = 8
_ASSUMED = (
    "No file says how the model takes images, so they are letterboxed as for YOLO: in RGB, from 0 "
    "to 1. --processor names other steps."
)


def any_processor(
    model: ir.Model, folders: Sequence[Path], settings: Settings
) -> tuple[Path, Processor, list[str]]:
    """What `find_processor` finds, unless the model itself says more. Also return notes."""
    inputs, outputs = signature.inputs(model), signature.outputs(model)
    if yolo.is_described(model.metadata_props) and not settings.processor:
        processor = yolo.described(model.metadata_props, inputs, outputs, settings)
        return folders[0], processor, ["The image steps and classes are from the model's metadata."]
    detector, is_asked = yolo.by_candidates(inputs, outputs), settings.task == "detect"
    may_assume = (detector or is_asked) and not settings.processor
    if may_assume and not any(map(configuration.read, folders)):
        steps = yolo.letterboxing(inputs, settings)
        folder, processor, notes = folders[0], Processor(image=steps, head=Head()), [_ASSUMED]
    else:
        (folder, processor), notes = find_processor(folders, settings), []
    if not (processor.image and (detector or is_asked)) or processor.image.detector:
        return folder, processor, notes
    if detector is None:
        examples = _examples(processor, ModelInfo(inputs, outputs, ()), settings)
        detector = layouts.fit(examples, len(processor.classes))
        detector = replace(detector, one_class_each=not detector.activation, most=300, clips=True)
    processor = replace(processor, image=replace(processor.image, detector=detector))
    return folder, processor, [*notes, layouts.describe(detector)]


def _examples(processor: Processor, info: ModelInfo, settings: Settings) -> list[layouts.Example]:
    """The model's outputs for the first few of the user's images."""
    steps = processor.image
    assert steps is not None
    spec = pixels.image_input(info.inputs, steps)
    asked = Asked.of(spec, 0, info.inputs, settings)
    count = max(asked.low or 1, min(asked.high or 2, 2))  # Two show whether outputs have rows.
    reference = ReferenceRunner(replace(settings, reference=()), info)
    examples = []
    for path in map(
        str, rows.gather(settings.inputs, settings.labels, processor).items[:_EXAMPLES]
    ):
        batch = pixels.batch(
            [pixels.prepare(image_files.read(path), steps)] * count, info.inputs, steps
        )
        examples.append((reference.run(batch, path), count))
    return examples
