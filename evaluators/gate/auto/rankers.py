"""Finds the outputs whose rows a TopK or an NMS node ranks, and stores their keys and runners-up.

No axis is traced through the graph. The model is run with the node's picks reversed, and an output
is ranked along the axis that then comes out reversed.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate.auto import hints
from routetune.evaluators.gate.auto.probe import Probe, Ranking
from routetune.evaluators.model import graph
from routetune.evaluators.model.tensors import Array

# Those nearest the outputs. A mixture of experts has one in every layer, and none ranks a row.
_MOST_RANKERS = 3


def store_rankings(model: ir.Model, workload: Workload, indices: Sequence[int]) -> None:
    """Write the keys and the runners-up of those samples."""
    rankers = [node for node in model.graph if graph.is_op(node, "TopK", "NonMaxSuppression")]
    left = {spec.name for spec in workload.info.outputs}
    for node in reversed(rankers[-_MOST_RANKERS:]):
        # Scores and their indices alone are an answer in which the order is everything.
        carried = left & _outputs_after(node.outputs[-1:])
        floats = {spec.name for spec in workload.info.outputs if spec.dtype.startswith("float")}
        if carried & floats:
            probe = Probe(model, node, workload.info.plugins)
            left -= _store(probe, left & _outputs_after(node.outputs), workload, indices)


def _outputs_after(values: Sequence[ir.Value]) -> set[str]:
    seen, queue = set(values), list(values)
    for value in queue:
        following = {each for use in value.uses() for each in use.node.outputs} - seen
        seen |= following
        queue += following
    return {str(value.name) for value in seen if value.is_graph_output()}


def _store(probe: Probe, names: set[str], workload: Workload, indices: Sequence[int]) -> set[str]:
    """Return those of the outputs that the node ranks."""
    axes: dict[str, int] | None = None
    for index in indices:
        inputs = workload.inputs(index)
        outputs, ranking = probe.watch(inputs)
        if ranking.count < 2 and ranking.next_picks is None:
            continue  # There is no other order.
        if axes is None:
            backwards = probe.run_with(inputs, ranking.reversed_picks)
            found = {name: _ranked_axis(outputs[name], backwards[name], ranking) for name in names}
            axes = {name: axis for name, axis in found.items() if axis is not None}
        if not any(outputs[name].dtype.kind == "f" for name in axes):
            return set()
        shapes = {name: _keys_shape(outputs[name], axis, ranking) for name, axis in axes.items()}
        reference = workload.reference(index)
        if not all(shapes[name] and reference[name].shape == outputs[name].shape for name in axes):
            continue
        if ranking.next_picks is not None:
            later = probe.run_with(inputs, ranking.next_picks)
            if any(later[name].shape != outputs[name].shape for name in axes):
                continue
            last = np.arange(ranking.count - ranking.runners_up, ranking.count)
            rows = {name: later[name].take(last, axis) for name, axis in axes.items()}
            hints.write(workload, index, "next", rows)
        keys = {name: ranking.keys.reshape(shape) for name, shape in shapes.items()}
        hints.write(workload, index, "keys", keys)
    return set(axes or ())


def _ranked_axis(output: Array, backwards: Array, ranking: Ranking) -> int | None:
    if output.shape != backwards.shape or not output.size:
        return None
    slack = 0.0
    if output.dtype.kind == "f":  # Attention over the rows sums them in another order.
        slack = 1e-3 * float(np.abs(output).max(where=np.isfinite(output), initial=0))
    for axis in range(output.ndim):
        if _keys_shape(output, axis, ranking) and np.allclose(
            np.flip(backwards, axis), output, rtol=0, atol=slack, equal_nan=True
        ):
            return axis
    return None


def _keys_shape(output: Array, axis: int, ranking: Ranking) -> tuple[int, ...]:
    """The shape that `Hints.keys` asks for. It is empty if the rows cannot lie along that axis."""
    if output.shape[axis] == ranking.count:
        for end in range(axis + 1):
            if math.prod(output.shape[:end]) == math.prod(ranking.keys.shape[:-1]):
                return (*output.shape[:end], *[1] * (axis - end), ranking.keys.shape[-1])
    return ()
