"""Finds the outputs whose rows a TopK or an NMS node ranks, and stores their keys and runners-up.

No axis is traced through the graph. The model is run with the node's picks reversed, and an output
is ranked along the axis that then comes out reversed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate.auto import hints
from routetune.evaluators.model import files, graph
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.tensors import Array, Tensors

_FED = "routetune.picks."
# Those nearest the outputs. A mixture of experts has one in every layer, and none ranks a row.
_MOST_RANKERS = 3


@dataclass(frozen=True)
class Ranking:
    """What the node picked in one sample."""

    keys: Array
    """Those of the picks, then of the runners-up, along the last axis. The best is highest."""
    count: int
    reversed_picks: list[Array]
    """The node's outputs, last pick first."""
    next_picks: list[Array] | None = None
    """The node's outputs, with the runners-up in place of the last picks."""


class Probe:
    """Two copies of a model: one that shows the node's tensors, and one that is fed its outputs."""

    def __init__(self, model: ir.Model, node: ir.Node, plugins: Sequence[str]) -> None:
        self._node = node
        self._plugins = plugins
        scores = node.inputs[0 if node.op_type == "TopK" else 1]
        assert scores is not None
        self._scores = str(scores.name)
        self._picks = [str(value.name) for value in node.outputs]
        self._proto = onnx.load_from_string(files.serialize(model))
        outputs = self._proto.graph.output
        hidden = {self._scores, *self._picks} - {each.name for each in outputs}
        outputs.extend(onnx.ValueInfoProto(name=name) for name in sorted(hidden))
        self._watching = Reference(self._proto.SerializeToString(), plugins)
        self._fed: Reference | None = None

    def watch(self, inputs: Tensors) -> tuple[Tensors, Ranking]:
        """The model's outputs, and what the node picked."""
        outputs = self._watching.run(inputs)
        scores, picks = outputs[self._scores], outputs[self._picks[-1]]
        if self._node.op_type == "TopK":
            return outputs, self._top_k(scores, picks)
        keys = scores[tuple(picks.T)].astype(np.float64)
        return outputs, Ranking(_in_units(keys, scores.ravel()), len(keys), [picks[::-1]])

    def run_with(self, inputs: Tensors, picks: Sequence[Array]) -> Tensors:
        """The model's outputs if the node had given these."""
        if self._fed is None:
            self._fed = self._feeding(picks)
        fed = {f"{_FED}{number}": np.ascontiguousarray(each) for number, each in enumerate(picks)}
        return self._fed.run(inputs | fed)

    def _feeding(self, picks: Sequence[Array]) -> Reference:
        top = self._proto.graph
        place = next(n for n, node in enumerate(top.node) if list(node.output) == self._picks)
        del top.node[place]
        for number, (name, example) in enumerate(zip(self._picks, picks, strict=True)):
            dtype = onnx.helper.np_dtype_to_tensor_dtype(example.dtype)
            dims = [None] * example.ndim
            top.input.append(onnx.helper.make_tensor_value_info(f"{_FED}{number}", dtype, dims))
            top.node.insert(place, onnx.helper.make_node("Identity", [f"{_FED}{number}"], [name]))
        return Reference(self._proto.SerializeToString(), self._plugins)

    def _top_k(self, scores: Array, picks: Array) -> Ranking:
        axis = graph.attribute(self._node, "axis", -1)
        scores, picks = np.moveaxis(scores, axis, -1), np.moveaxis(picks, axis, -1)
        keys = scores.astype(np.float64) * (1 if graph.attribute(self._node, "largest", 1) else -1)
        count = picks.shape[-1]
        # Rows may attend to each other, so most of the picks stay when the runners-up are tried.
        extra = min(scores.shape[-1] - count, max(min(count, 8), count // 4))
        is_picked = np.zeros(keys.shape, bool)
        np.put_along_axis(is_picked, picks, True, -1)
        runners_up = np.lexsort((-keys, is_picked))[..., :extra]

        def as_outputs(indices: Array) -> list[Array]:
            values = np.take_along_axis(scores, indices, -1)
            return [np.moveaxis(each, -1, axis) for each in (values, indices)]

        listed = np.take_along_axis(keys, np.concatenate([picks, runners_up], -1), -1)
        later = np.concatenate([picks[..., : count - extra], runners_up], -1)
        return Ranking(
            _in_units(listed, keys),
            count,
            as_outputs(picks[..., ::-1]),
            as_outputs(later) if extra else None,
        )


def _in_units(keys: Array, all_keys: Array) -> Array:
    """Keys as shares of the best one's size, or of its lead over the median if that is less."""
    if not keys.size:
        return keys
    is_ordinary = np.abs(keys) < 1e9  # Masked candidates only pad the list.
    sizes = np.abs(keys).max(-1, keepdims=True, where=is_ordinary, initial=0)
    with np.errstate(all="ignore"):
        leads = keys.max(-1, keepdims=True) - np.median(all_keys, -1, keepdims=True)
        units = np.where((leads > 0) & (leads < sizes), leads, sizes)
        scaled: Array = np.nan_to_num(keys / np.where(units > 0, units, 1)).clip(-1e9, 1e9)
    return scaled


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
            runners_up = ranking.keys.shape[-1] - ranking.count
            last = np.arange(ranking.count - runners_up, ranking.count)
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
