"""Finds whether a decoder that takes no padding would, with its mask rewritten."""

import tempfile
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from routetune.configs.settings import Settings
from routetune.evaluators.model import files, normalize, optional_inputs
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.specs import Decoder
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.passes.decoder import slot_mask
from routetune.evaluators.tasks.generate import limits

_RANGE_OPSET = 11


def with_slot_mask(steps: Steps, model: ir.Model, settings: Settings) -> Decoder:
    """Return the decoder, marked for `slot_mask` if that makes it take padding."""
    decoder = steps.decoder
    can_run = decoder.vocabulary and model.opset_imports.get("", 0) >= _RANGE_OPSET
    if decoder.takes_padding or not can_run or not slot_mask.is_possible(model):
        return decoder
    assert settings.model is not None
    copy = files.load(settings.model)
    optional_inputs.detach_defaults(copy, list(steps.specs.values()))
    normalize.standardize(copy)
    slot_mask.apply(copy)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        files.save(copy, path)
        decoder = limits.with_padding(Reference(path, settings.plugins), steps, decoder)
    return replace(decoder, needs_slot_mask=decoder.takes_padding)
