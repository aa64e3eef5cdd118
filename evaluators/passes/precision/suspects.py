"""Ranks a model's nodes by how likely they are to be why a narrow type fails."""

import math

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.passes import barriers
from routetune.evaluators.passes.calibration.ranges import Ranges, measure
from routetune.evaluators.passes.precision import floats, quantize
from routetune.evaluators.passes.precision.repair import Suspect

# Half of fp16's largest value, since other samples may reach further than these.
_TOO_LARGE = 32752.0
# fp16's smallest normal value. A tensor that stays below it loses most of its digits.
_TOO_SMALL = 2.0**-14
# Attention masks are meant to be huge, and survive being clamped.
_MASK_FLOOR = -1e8
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "Attention")
_MAGNIFY_ERROR = ("Sub", "Div", "Pow", "Exp", "Log", "Sqrt", "Reciprocal", "Softmax", "CumSum")


def for_fp16(model: ir.Model, samples: list[Tensors], plugins: tuple[str, ...]) -> list[Suspect]:
    """Cheap nodes that magnify or gather error come first, and the products last."""
    nodes = floats.narrowable(model, "fp16")
    touched = {node: [v for v in (*node.inputs, *node.outputs) if _is_fp32(v)] for node in nodes}
    varying = (v for values in touched.values() for v in values if v and _varies(v))
    ranges = measure(model, varying, samples, plugins)

    def tier(node: ir.Node) -> int:
        if node.op_type in _MAGNIFY_ERROR or "Norm" in node.op_type or "Reduce" in node.op_type:
            return 0
        return 3 if node.op_type in _PRODUCTS else 1 if node.op_type in ("Add", "Mul") else 2

    return [
        Suspect(str(n.name), work(n), any(_out_of_range(v, ranges) for v in touched[n] if v))
        for n in sorted(nodes, key=tier)
    ]


def for_8_bits(model: ir.Model, ranges: Ranges) -> list[Suspect]:
    """A layer whose input has the widest range is rounded most coarsely."""

    def width(node: ir.Node) -> float:
        low, high = ranges.get(str(node.inputs[0].name if node.inputs[0] else ""), (0.0, 0.0))
        return high - low

    nodes = sorted((layer.node for layer in quantize.layers(model)), key=width, reverse=True)
    return [Suspect(str(node.name), work(node), False) for node in nodes]


def for_barriers(model: ir.Model) -> list[Suspect]:
    """The layers that a barrier could follow: norms, then products, then convolutions."""
    nodes = [node for node in model.graph.all_nodes() if node.outputs and barriers.fits_after(node)]
    return [
        Suspect(str(node.name), 0.0, False, barrier_family=family)
        for family in ("norms", "products", "convolutions")
        for node in nodes
        if barriers.family(node) == family
    ]


def _is_fp32(value: graph.Value) -> bool:
    return value is not None and value.dtype == ir.DataType.FLOAT


def _varies(value: graph.Value) -> bool:
    return value is not None and ir.convenience.get_const_tensor(value) is None


def _out_of_range(value: ir.Value, ranges: Ranges) -> bool:
    low, high = ranges.get(str(value.name), (0.0, 0.0))
    peak = max(high, -low if low > _MASK_FLOOR else 0)
    return bool(np.isfinite(peak)) and (
        peak > _TOO_LARGE or (0 < peak < _TOO_SMALL and low > _MASK_FLOOR)
    )


def work(node: ir.Node) -> float:
    """Multiply-adds, for a product. An open dimension counts as 1."""
    if node.op_type not in _PRODUCTS:
        return 0.0
    first, second = (
        [size or 1 for size in graph.sizes(v)] or [1] for v in (*node.inputs, None)[:2]
    )
    results = math.prod(size or 1 for size in graph.sizes(node.outputs[0]))
    if node.op_type.startswith("Conv"):
        return float(results * math.prod(second[1:]))
    if node.op_type == "Attention":
        return float(2 * results * second[-2:][0])
    return float(results * first[0 if graph.attribute(node, "transA") else -1])
