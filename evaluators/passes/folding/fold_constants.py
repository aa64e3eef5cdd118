"""Computes whatever does not depend on the inputs' values, and drops steps that do nothing.

Every pattern relies on this: it sees constants as weights, and shapes as numbers.
"""

import math

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import PassError, common
from onnxscript import optimizer

from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.model import graph, normalize
from routetune.evaluators.passes.base import Context, Preparation
from routetune.evaluators.passes.folding.simplify import simplify
from routetune.evaluators.passes.traits import Load, Prior

# Reading a broadcast that was written out costs more than broadcasting.
_BROADCASTS = ("Expand", "Tile", "ConstantOfShape")
_LARGEST_BROADCAST = 1 << 16
_LARGEST_GROWTH = 1 << 22


def _should_fold(node: ir.Node) -> bool:
    if "QuantizeLinear" in node.op_type or "DequantizeLinear" in node.op_type:
        return False
    size = math.prod(dim or 1 for dim in graph.sizes(node.outputs[0]))
    if node.op_type not in _BROADCASTS or size <= _LARGEST_BROADCAST:
        return True
    return size <= _LARGEST_GROWTH and _feeds_only_constants(node.outputs[0])


def _feeds_only_constants(value: ir.Value) -> bool:
    """Whether all that reads it can be folded too, as a mask or a position code can."""
    others = (each for user in value.consumers() for each in user.inputs if each is not value)
    return not value.is_graph_output() and all(
        each is None or ir.convenience.get_const_tensor(each) is not None for each in others
    )


def _untie(model: ir.Model) -> None:
    """Give an output layer its own weight, where it transposes the embeddings'.

    That is too large for the folding pass, and would hide the largest product from all patterns.
    """
    for node in list(model.graph.all_nodes()):
        weight = graph.weights(node.inputs[0]) if graph.is_op(node, "Transpose") else None
        if weight is not None and graph.sole_user(node.outputs[0], "MatMul"):
            transposed = weight.transpose(graph.attribute(node, "perm"))
            graph.bypass(node.outputs[0], graph.Writer(node, "untied").constant(transposed))


def _computing_nodes(model: ir.Model) -> int:
    return sum(node.op_type != "Constant" for node in model.graph.all_nodes())


def _run(model: ir.Model, context: Context) -> bool:
    before = _computing_nodes(model)
    try:
        # The whole of onnxscript's optimiser would also delete Add(x, 1e-12), which is an epsilon.
        with np.errstate(all="ignore"):
            optimizer.fold_constants(
                model,
                onnx_shape_inference=True,
                output_size_limit=_LARGEST_GROWTH,
                should_fold=_should_fold,
            )
    except (RuntimeError, PassError) as error:
        raise RouteFailure(f"its constants could not be folded: {first_line(error)}") from error
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    _untie(model)
    normalize.remove_unused(model)
    if any(None in (graph.sizes(n.outputs[0]) or [None]) for n in model.graph.all_nodes()):
        normalize.infer_shapes(model)  # Unlike the folding pass, this follows symbolic sizes.
    simplify(model)
    normalize.remove_unused(model)
    common.NameFixPass()(model)
    return _computing_nodes(model) < before


PASS = Preparation(
    name="fold_constants",
    help="Fold constants, and drop steps that do nothing",
    order=40,
    gpu=Prior.ON_REQUEST,
    cpu=Prior.LIKELY,
    likely_for=(Load.WEIGHTS,),
    run=_run,
)
