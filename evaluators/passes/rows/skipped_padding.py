"""Holds `skip_padding` back where the gate would never see a position being skipped."""

from typing import BinaryIO

import numpy as np
import onnx_ir as ir

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import normalize
from routetune.evaluators.passes.base import Context
from routetune.evaluators.passes.calibration import calibrating, ranges


def is_packing(node: ir.Node) -> bool:
    """Whether the rewrite wrote the node, to list the positions that its input marks as real."""
    return node.op_type == "NonZero" and "/skip_padding/" in str(node.name)


def require_gated(model: ir.Model, context: Context) -> None:
    """Raise RouteFailure if the rewritten model finds no padding in any sample.

    A model that reads its padding would then pass, and be wrong on the first padded batch.
    """
    packing, workload = next(filter(is_packing, model.graph), None), context.workload
    if workload is None or packing is None or packing.inputs[0] is None:
        return
    name = str(packing.inputs[0].name)

    def write(file: BinaryIO) -> None:
        np.save(file, _finds_padding(model, name, workload))

    if not np.load(calibrating.kept(workload, "padding", (), write)):
        raise RouteFailure("no sample has padding, so the gate could not judge skip_padding")


def _finds_padding(model: ir.Model, is_real: str, workload: Workload) -> bool:
    """Only the part of the model that makes the mask is run."""
    part = model.clone()
    output = ir.convenience.create_value_mapping(part.graph)[is_real]
    output.dtype = ir.DataType.BOOL
    part.graph.outputs[:] = [output]
    normalize.remove_unused(part)
    judged = [i for i, sample in workload.gated() if sample.scored or not sample.is_generated]
    runs = ranges.runs(part, map(workload.inputs, judged), workload.info.plugins)
    return any(not outputs[is_real].all() for outputs in runs)
