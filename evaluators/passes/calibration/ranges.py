"""The range of values that each fp32 tensor takes on some samples."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.model import files
from routetune.evaluators.model.graph import Writer
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.specs import LARGEST_SINGLE_FILE_BYTES
from routetune.evaluators.model.tensors import Tensors

Ranges = dict[str, tuple[float, float]]
_EXTREMES = ("ReduceMin", "ReduceMax")


def measure(
    model: ir.Model, values: Iterable[ir.Value], samples: Sequence[Tensors], plugins: Sequence[str]
) -> Ranges:
    """Values inside subgraphs cannot be observed, and are left out."""
    observed = [value for value in dict.fromkeys(values) if value.graph is model.graph]
    if not observed:
        return {}
    probed, places = with_probes(model, observed)
    for writer, value in places:
        probed.graph.outputs.extend(writer.op(kind, value, keepdims=0) for kind in _EXTREMES)
    lows, highs = np.full(len(observed), np.inf), np.full(len(observed), -np.inf)
    for run in runs(probed, samples, plugins):
        extremes = np.array(list(run.values())).reshape(len(observed), 2)
        lows, highs = np.minimum(lows, extremes[:, 0]), np.maximum(highs, extremes[:, 1])
    return {str(v.name): (float(lows[i]), float(highs[i])) for i, v in enumerate(observed)}


def with_probes(
    model: ir.Model, values: Iterable[ir.Value]
) -> tuple[ir.Model, list[tuple[Writer, ir.Value]]]:
    """A copy with no outputs and, for each value, its twin there and a writer for its probes.

    They go right after its producer, so that the runtime can free each tensor at once.
    """
    probed = model.clone()
    graph = probed.graph
    graph.outputs.clear()
    graph.append(ir.node("Constant", [], {"value_int": 0}, outputs=[ir.val("routetune/end")]))
    after = dict(zip([None, *graph], graph, strict=False))
    by_name = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    twins = [by_name[str(value.name)] for value in values]
    return probed, [(Writer(after[v.producer()], f"probe_{n}"), v) for n, v in enumerate(twins)]


def runs(model: ir.Model, samples: Iterable[Tensors], plugins: Sequence[str]) -> Iterator[Tensors]:
    """The model's outputs on each sample."""
    with tempfile.TemporaryDirectory() as folder:
        source: Path | bytes = Path(folder, "model.onnx")
        if files.weight_bytes(model) > LARGEST_SINGLE_FILE_BYTES:
            files.save(model, Path(folder, "model.onnx"))
        else:
            source = files.serialize(model)
        try:
            reference = Reference(source, plugins, in_order=True)
            yield from map(reference.run, samples)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            cause = first_line(error)
            raise RouteFailure(
                f"ONNX Runtime could not measure its activations: {cause}"
            ) from error
