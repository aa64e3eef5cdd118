"""Studies the reference once for a workload, and stores the hints that `auto` judges with."""

from pathlib import Path

import numpy as np
import onnxruntime.capi.onnxruntime_pybind11_state as ort_errors

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.gate import masks
from routetune.evaluators.gate.auto import hints, noise, rankers
from routetune.evaluators.gate.auto.table import Moments
from routetune.evaluators.gate.auto.view import FEW_ROWS, usual_table
from routetune.evaluators.model import files
from routetune.evaluators.model.normalize import inline_functions
from routetune.evaluators.model.tensors import Tensors

_DONE = "studied"
# Rounding's error after attention has a long tail over the rows, even where no row is sensitive
# to the last place: under TF32, the worst frame of wav2vec2 is 65 times the median frame.
_ATTENTION_TAIL = 3.0
_NOISE_SAMPLES = 4
_POOLED_SAMPLES = 64
_UNSTUDIED = (
    "The gate makes no allowance for near-ties or the reference's own rounding, since ONNX Runtime "
    "cannot run the model: {cause}."
)
_CANNOT_RUN = (
    ModelError,
    ort_errors.Fail,
    ort_errors.InvalidArgument,
    ort_errors.InvalidGraph,
    ort_errors.NotImplemented,
    ort_errors.RuntimeException,
)


def study(path: Path, workload: Workload) -> None:
    """Add the hints to a ready workload, unless it has them. Without them `auto` is stricter."""
    if (workload.folder / _DONE).exists():
        return
    hints.write(workload, workload.timed_index(), "moments", _pooled_moments(workload))
    if workload.info.is_one_call:
        try:
            _study_model(path, workload)
        except _CANNOT_RUN as error:  # As when only the back end knows one of its operators.
            workload.add_notes([_UNSTUDIED.format(cause=first_line(error).rstrip(". "))])
    (workload.folder / _DONE).touch()


def _study_model(path: Path, workload: Workload) -> None:
    model = files.load(path)
    inline_functions(model)
    has_attention = noise.has_attention(model)
    if has_attention:
        tails = {spec.name: np.array(_ATTENTION_TAIL) for spec in workload.info.outputs}
        hints.write(workload, workload.timed_index(), "tail", tails)
    if workload.info.is_large or workload.info.random_nodes:
        return  # A second copy would not fit, or a second run would tell nothing.
    gated = [index for index, sample in enumerate(workload.samples) if sample.gates]
    rankers.store_rankings(model, workload, gated)
    if has_attention:
        noise.store_gains(path, workload, gated)
    measured = noise.measure(model, workload, workload.spread(_NOISE_SAMPLES))
    hints.write(workload, workload.timed_index(), "noise", measured)


def _pooled_moments(workload: Workload) -> Tensors:
    """For each output that has few rows, and the same channels in every sample."""
    indices = workload.spread(_POOLED_SAMPLES)
    pooled = {}
    for name, timed in workload.reference(workload.timed_index()).items():
        if timed.dtype.kind != "f" or not timed.size or len(indices) < 2:
            continue
        first = usual_table(timed, None)
        if first.rows >= FEW_ROWS or first.unit != 1:
            continue
        blocks = (
            block
            for index in indices
            if (values := workload.reference(index)[name]).size
            and (table := usual_table(values, masks.find(values))).channels == first.channels
            for block in table.blocks(values)
        )
        pooled[name] = np.stack(Moments.of(blocks, first.channels))
    return pooled
