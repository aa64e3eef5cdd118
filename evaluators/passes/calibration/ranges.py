"""The range of values that each fp32 tensor takes on some samples."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.model import files
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.specs import LARGEST_SINGLE_FILE_BYTES
from routetune.evaluators.model.tensors import Tensors

Ranges = dict[str, tuple[float, float]]


def measure(
    model: ir.Model, values: Iterable[ir.Value], samples: Sequence[Tensors], plugins: Sequence[str]
) -> Ranges:
    """Values inside subgraphs cannot be observed, and are left out. The model ends unchanged."""
    graph = model.graph
    observed = [value for value in dict.fromkeys(values) if value.graph is graph]
    if not observed:
        return {}
    outputs = list(graph.outputs)
    probes = []
    for index, value in enumerate(observed):
        for kind in ("ReduceMin", "ReduceMax"):
            result = ir.val(f"routetune/{kind}_{index}", ir.DataType.FLOAT)
            probes.append(
                ir.node(kind, [value], {"keepdims": 0}, outputs=[result], name=result.name)
            )
            # Beside its source, so that the runtime can free each tensor at once.
            if (source := value.producer()) is not None:
                graph.insert_after(source, probes[-1])
            else:
                graph.insert_before(graph[0], probes[-1])
    graph.outputs[:] = [probe.outputs[0] for probe in probes]
    lows, highs = np.full(len(observed), np.inf), np.full(len(observed), -np.inf)
    try:
        for run in runs(model, samples, plugins):
            extremes = np.array(list(run.values())).reshape(len(observed), 2)
            lows, highs = np.minimum(lows, extremes[:, 0]), np.maximum(highs, extremes[:, 1])
    finally:
        graph.outputs[:] = outputs
        graph.remove(probes, safe=True)
    return {str(v.name): (float(lows[i]), float(highs[i])) for i, v in enumerate(observed)}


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
