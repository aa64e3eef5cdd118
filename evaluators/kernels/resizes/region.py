"""Matches a bilinear Resize of an image's height and width, with what follows it."""

import math
from functools import partial

import onnx_ir as ir

from routetune.evaluators.kernels import epilogues, layouts
from routetune.evaluators.kernels.base import MOST_ELEMENTS, PER_THREAD
from routetune.evaluators.kernels.epilogues import Epilogue
from routetune.evaluators.kernels.lowering import Lowering
from routetune.evaluators.kernels.regions import Kernel, Region, mark
from routetune.evaluators.kernels.resizes.call import Resize
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import attribute, fixed_shape
from routetune.evaluators.passes.traits import Prior


def _match(node: ir.Node) -> Region | None:
    if not graph.is_op(node, "Resize") or attribute(node, "mode") != "linear":
        return None
    source, result = node.inputs[0], node.outputs[0]
    before, after = fixed_shape(source), fixed_shape(result)
    if source is None or len(before) != 4 or not after or before[1] % PER_THREAD:
        return None
    keeps_others = all(graph.resize_keeps_axis(node, axis) for axis in (0, 1))
    fits = max(map(math.prod, (before, after))) < MOST_ELEMENTS
    if attribute(node, "antialias") or not keeps_others or not fits:
        return None
    down, across = (_grid(node, axis, before[axis], after[axis]) for axis in (2, 3))
    if down is None or across is None:
        return None
    epilogue = epilogues.after(result, layouts.channels_last(result))
    lower = partial(_lower, source, tuple(after[2:]), (*down, *across), epilogue)
    return Region(node, [*node.inputs, epilogue.residual], epilogue.result, lower)


def _grid(node: ir.Node, axis: int, inputs: int, outputs: int) -> tuple[float, float] | None:
    """The step between outputs, and the first one's place."""
    scales = None if graph.operand(node, 3) else graph.constant(graph.operand(node, 2))
    if outputs == 1 or (scales is not None and inputs * scales[axis] != outputs):
        return None  # The modes then differ in ways that no network relies on.
    step = inputs / outputs
    grids = {
        "half_pixel": (step, (step - 1) / 2),
        "pytorch_half_pixel": (step, (step - 1) / 2),
        "asymmetric": (step, 0.0),
        "align_corners": ((inputs - 1) / (outputs - 1), 0.0),
    }
    return grids.get(attribute(node, "coordinate_transformation_mode", "half_pixel"))


def _lower(
    source: ir.Value,
    extent: tuple[int, ...],
    grid: tuple[float, ...],
    epilogue: Epilogue,
    lowering: Lowering,
) -> Resize:
    x = layouts.operand(lowering, source, layouts.channels_last(source))
    return Resize(x=x, extent=extent, grid=grid, **epilogues.lower(epilogue, lowering, source))


def _mark_or_drop(region: Region) -> None:
    """One that keeps the size does nothing."""
    source, result = region.anchor.inputs[0], region.anchor.outputs[0]
    if source is not None and fixed_shape(source) == fixed_shape(result):
        graph.bypass(result, source)
    else:
        mark(region)


PASS = Kernel(
    name="cuda_resizes",
    help="Resize images bilinearly in a kernel of ours",
    gpu=Prior.LIKELY,
    goes_with=("split_batch=off",),
    match=_match,
    replace=_mark_or_drop,
)
