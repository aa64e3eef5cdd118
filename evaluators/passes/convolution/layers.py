"""Reads a plain convolution's geometry."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import attribute
from routetune.evaluators.model.tensors import Array


@dataclass(frozen=True)
class Convolution:
    """A Conv node with constant weights and known spatial sizes."""

    node: ir.Node
    weight: Array
    strides: list[int]
    dilations: list[int]
    pads_before: list[int]
    pads_after: list[int]
    extent: list[int]
    """The input's spatial sizes."""

    @property
    def kernel(self) -> list[int]:
        return list(self.weight.shape[2:])

    @property
    def groups(self) -> int:
        return int(attribute(self.node, "group", 1))

    @property
    def bias(self) -> graph.Value:
        return graph.operand(self.node, 2)

    @property
    def is_dilated(self) -> bool:
        return max(self.dilations) > 1

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel is made from the input pixel at its own place alone."""
        return max(self.kernel + self.strides) == 1 and not any(self.pads_before + self.pads_after)

    @property
    def output_extent(self) -> list[int]:
        reach = np.multiply(self.dilations, np.subtract(self.kernel, 1)) + 1
        padded = np.add(self.pads_before, self.pads_after) + self.extent
        return [int(steps) + 1 for steps in (padded - reach) // self.strides]


def convolution(node: ir.Node, *, any_groups: bool = False) -> Convolution | None:
    """Read the node, if it is such a convolution. It has one group, unless any will do."""
    weight = graph.weights(node.inputs[1]) if graph.is_op(node, "Conv") else None
    if weight is None or (attribute(node, "group", 1) != 1 and not any_groups):
        return None
    count, extent = weight.ndim - 2, [size for size in graph.sizes(node.inputs[0])[2:] if size]
    if len(extent) != count:
        return None
    strides, dilations = (list(attribute(node, n, [1] * count)) for n in ("strides", "dilations"))
    pads = list(attribute(node, "pads", [0] * 2 * count))
    if (mode := attribute(node, "auto_pad", "NOTSET")).startswith("SAME"):
        totals = [
            max(0, (-(-size // stride) - 1) * stride + dilation * (k - 1) + 1 - size)
            for size, stride, dilation, k in zip(
                extent, strides, dilations, weight.shape[2:], strict=True
            )
        ]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = less + more if mode == "SAME_UPPER" else more + less
    return Convolution(node, weight, strides, dilations, pads[:count], pads[count:], extent)
