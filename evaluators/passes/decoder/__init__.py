"""Rewrites of a decoder's cache, its steps and its output layer."""

import onnx_ir as ir

from routetune.evaluators.model.specs import Decoder
from routetune.evaluators.passes.base import Context
from routetune.evaluators.passes.decoder import slot_mask


def decoder_of(context: Context) -> Decoder | None:
    """What is known of the model as a decoder, if it is tuned as one."""
    return context.info.decoder if context.info else None


def prepare(model: ir.Model, context: Context) -> None:
    """Make the change that every route of a decoder starts from, if it needs one."""
    if (decoder := decoder_of(context)) and decoder.needs_slot_mask:
        slot_mask.apply(model)
