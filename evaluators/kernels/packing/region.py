"""Matches a text encoder, to run all of it in kernels on packed tokens.

The pass only marks its attention. The builder packs the graph in its final types, and lowers it
once for each rung: a number of tokens that calls are rounded up to.

Approximate: an output that has a value for each position has zeros at the padding.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import onnx_ir as ir

from routetune.evaluators.data.raw.tokenizing import IDS, MASKS
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.gates import region as gates
from routetune.evaluators.kernels.lowering import Lowering, Unsuited
from routetune.evaluators.kernels.norms import region as norms
from routetune.evaluators.kernels.packing import operators, packed_graph
from routetune.evaluators.kernels.packing.layout import Packing
from routetune.evaluators.kernels.packing.rewriting import Packer
from routetune.evaluators.kernels.products import region as products
from routetune.evaluators.kernels.regions import Kernel, Region, is_marked, mark
from routetune.evaluators.model import graph
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes.base import Context
from routetune.evaluators.passes.rows import skip_padding
from routetune.evaluators.passes.traits import Prior

MATCHERS = (operators.match, products.PASS.match, norms.PASS.match, gates.PASS.match)
FEWEST_TOKENS, MOST_TOKENS = 64, 16_384
_MOST_OUTPUT_BYTES = 64 << 20
_PACKED = ", on packed tokens"


@dataclass(frozen=True)
class Packed:
    """An encoder on packed tokens."""

    model: ir.Model
    packing: Packing
    rungs: list[int]
    """In tokens. The largest holds the longest row."""

    def at(self, tokens: int) -> ir.Model:
        return packed_graph.at(self.model, tokens)


def is_asked_for(model: ir.Model) -> bool:
    return any(is_marked(node, _PACKED) for node in model.graph)


def packed(model: ir.Model, profile: Profile) -> Packed:
    """This uses the model up. It raises RouteFailure with what keeps it from being packed."""
    mask = next((name for name in MASKS if name in profile.max), None)
    if mask is None or IDS not in profile.max:
        raise RouteFailure(f"it cannot be packed without the inputs {IDS} and {MASKS[0]}")
    longest = profile.max[mask][1]
    new, packing = Packer(model, IDS, mask, longest).packed()
    by_token = (value for value in new.graph.outputs if value.name in packing.by_token)
    token_bytes = sum(4 * math.prod(filter(None, graph.sizes(value))) for value in by_token)
    most = min(MOST_TOKENS, _MOST_OUTPUT_BYTES // max(1, token_bytes))
    rungs = [FEWEST_TOKENS]
    while rungs[-1] < longest or 2 * rungs[-1] <= most:
        rungs.append(2 * rungs[-1])
    return Packed(new, packing, rungs)


def _match(node: ir.Node) -> Region | None:
    masks, _ = skip_padding.self_attention(node)
    return Region(node, node.inputs, node.outputs[0], _alone) if masks else None


def _alone(lowering: Lowering) -> NoReturn:
    """No part of it is lowered by itself."""
    raise Unsuited


def _suits(region: Region, context: Context) -> bool:
    """Whether every input has a number for each token, of texts that differ in length."""
    info, profile = context.info, context.profile
    if info is None or not info.is_one_call or profile.is_one_point:
        return False
    is_open = not any(isinstance(dim, int) for spec in info.inputs for dim in spec.dims or ())
    are_alike = set(map(len, profile.max.values())) == {2} and len(set(profile.max.values())) == 1
    are_numbers = all(spec.dtype.startswith(("int", "bool")) for spec in info.inputs)
    has_texts = IDS in profile.max and any(name in profile.max for name in MASKS)
    return is_open and are_alike and are_numbers and has_texts


PASS = Kernel(
    name="packed_tokens",
    help="Run a text encoder in kernels, on its real tokens alone",
    exact=False,
    gpu=Prior.LIKELY,
    library="cuDNN",
    least_capability=90,
    takes_all=True,
    refusal="it is for a text encoder with an attention mask, and texts of more than one length",
    goes_with=(
        "pack_qkv=on",
        "tanh_gelu=on",
        "lean_gelu=off",
        "attention=off",
        "split_attention=off",
        "early_slice=off",
    ),
    match=_match,
    replace=partial(mark, how=_PACKED),
    suits=_suits,
    needs_batch=False,
    needs_one_shape=False,
    needs_symbols=True,
)
