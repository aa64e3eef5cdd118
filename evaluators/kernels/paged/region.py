"""Matches a whole decoder, which `stack.py` describes.

The model stays plain ONNX. It gains only a note of its context, by which the builder knows it.
"""

from contextlib import suppress

import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.lowering import Unsuited
from routetune.evaluators.kernels.paged import stack
from routetune.evaluators.kernels.regions import Kernel
from routetune.evaluators.model import graph
from routetune.evaluators.model.dependencies import upstream
from routetune.evaluators.model.steps import IDS, POSITIONS
from routetune.evaluators.passes.base import Context
from routetune.evaluators.passes.decoder import decoder_of
from routetune.evaluators.passes.traits import Prior

CONTEXT = "routetune.paged_context"


def _match(node: ir.Node) -> stack.Stack | None:
    if node.outputs[0].name == "logits" and node.graph is not None:
        with suppress(Unsuited):
            return stack.read(node.graph)
    return None


def _suits(found: stack.Stack, context: Context) -> bool:
    """The probes have one row, and tell it its positions."""
    decoder, least = decoder_of(context), context.profile.min
    return bool(decoder and decoder.takes_chunks and POSITIONS in least and least[IDS][0] == 1)


def _keep_the_angles_exact(found: stack.Stack) -> None:
    """In 16 bits, a position times its rate would be off by whole radians."""
    angles = {each for block, _ in found.blocks for each in block.keys.angles or ()}
    ends = {
        str(value.name) for value in upstream(angles, ()) if graph.producer(value, "Shape", "Size")
    }
    for node in filter(None, {value.producer() for value in upstream(angles, ends)}):
        node.name = f"{node.name}/{graph.STAYS_IN_FP32}/"


def _finish(model: ir.Model, context: Context) -> None:
    recipe, decoder = context.recipe, decoder_of(context)
    is_half = recipe.float_base == "fp16" or not recipe.quantizes
    if recipe.precision not in PASS.only_with or not is_half or recipe.keep or decoder is None:
        raise RouteFailure(f"paged_decoder takes only precision=[{'|'.join(PASS.only_with)}]")
    model.metadata_props[CONTEXT] = str(max(decoder.own_context, decoder.max_context))


PASS = Kernel(
    name="paged_decoder",
    help="Run a whole decoder in kernels, for any number of prompts, with its cache in pages",
    order=60,
    gpu=Prior.LIKELY,
    library="cuBLASLt",
    least_capability=80,
    takes_all=True,
    only_with=("fp16", "int8-weights", "int4-weights"),
    goes_with=("one_branch=on",),
    refusal="it needs a decoder of plain pre-norm blocks, whose attention is written out",
    match=_match,
    suits=_suits,
    replace=_keep_the_angles_exact,
    finish=_finish,
    needs_batch=False,
    needs_one_shape=False,
    needs_symbols=True,
)
