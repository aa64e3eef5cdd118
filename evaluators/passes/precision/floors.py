"""Spends no steps on values that a Relu will cut off anyway.

In Relu(a + b), every `a` below minus the largest `b` gives zero, so its range can start there.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from routetune.evaluators.model import graph
from routetune.evaluators.passes.calibration.channels import Channels


def raised(model: ir.Model, seen: dict[str, Channels]) -> dict[str, Channels]:
    """`seen`, with higher lows for the values that only such a sum reads."""
    result = dict(seen)
    for node in model.graph:
        if not graph.is_op(node, "Add") or not graph.sole_user(node.outputs[0], "Relu"):
            continue
        for value, other in graph.both_orders(node):
            if value is None or other is None or not graph.sole_user(value, "Add"):
                continue
            own, beside = seen.get(str(value.name)), seen.get(str(other.name))
            if own and beside and own.lows.shape == beside.lows.shape:
                floor = -np.maximum(beside.highs.max(0), 0)
                result[str(value.name)] = replace(own, lows=np.maximum(own.lows, floor))
    return result
