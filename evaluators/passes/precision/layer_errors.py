"""Ranks the layers that a CPU would quantize by the error that each is measured to add."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import onnx_ir as ir

from routetune.evaluators.data.samples.workload import Split, Workload
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.passes.calibration import calibrating, ranges
from routetune.evaluators.passes.precision import blocks, suspects
from routetune.evaluators.passes.precision.repair import Suspect
from routetune.evaluators.passes.recipe import Recipe

# Each group of layers takes one run to measure. Neighbours go together, since a lone fp32 layer
# among 8-bit ones pays for two changes of type and of layout.
_GROUPS = 18
_ROWS_TO_MEASURE_ON = 8

Quantize = Callable[[ir.Model, Recipe], None]
"""Quantizes the model's layers, but for those that the recipe keeps."""


def ranked(
    model: ir.Model,
    nodes: Sequence[ir.Node],
    quantize: Quantize,
    recipe: Recipe,
    workload: Workload,
) -> list[Suspect]:
    """The nodes that add the most error for their work come first."""
    groups = blocks.grouped(model.graph, nodes, math.ceil(len(nodes) / _GROUPS) or 1)
    names = [[str(node.name) for node in group] for group in groups]

    def write(file: BinaryIO) -> None:
        np.save(file, _errors(model, names, quantize, recipe, workload))

    # Rewrites that leave the layers as they are hardly change their errors.
    key = names, replace(recipe, rewrites=(), keep=()).for_the_graph
    errors = np.load(calibrating.kept(workload, "errors", key, write))
    work = [sum(map(suspects.work, group)) or 1.0 for group in groups]
    return [
        Suspect(str(node.name), suspects.work(node), False, error=float(errors[n]) / len(groups[n]))
        for n in np.argsort(-errors / work, kind="stable")
        for node in groups[n]
    ]


def _errors(
    model: ir.Model,
    groups: Sequence[Sequence[str]],
    quantize: Quantize,
    recipe: Recipe,
    workload: Workload,
) -> list[float]:
    """The squared relative error of the outputs, with each group quantized alone."""
    samples, plugins = _few_samples(workload), workload.info.plugins
    expected = list(ranges.runs(model, samples, plugins))
    every = {name for group in groups for name in group}
    errors = []
    for group in groups:
        copy = model.clone()
        quantize(copy, recipe.keeping(frozenset(every.difference(group))))
        errors.append(sum(map(_error, ranges.runs(copy, samples, plugins), expected)))
    return errors


def _few_samples(workload: Workload) -> list[Tensors]:
    first = next(iter(workload.timed_inputs().values()))
    rows = max(1, len(first)) if first.ndim else 1
    count = math.ceil(_ROWS_TO_MEASURE_ON / rows)
    return [workload.inputs(index) for index in workload.spread(count, Split.TUNING)]


def _error(found: Tensors, expected: Tensors) -> float:
    total = 0.0
    for name, wanted in expected.items():
        if found[name].shape != wanted.shape:
            total += 1
        elif wanted.dtype.kind in "fiub":
            finite = np.isfinite(wanted)
            actual, wanted = found[name][finite].astype(float), wanted[finite].astype(float)
            error = np.square(actual - wanted).sum() / (np.square(wanted).sum() or 1)
            total += float(np.nan_to_num(error, nan=1, posinf=1))
    return total
