"""Measures a model on its calibration samples, once for all the routes and repairs that ask."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx_ir as ir
import portalocker

from routetune.configs.atomic import cache_file
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.passes.affine import Linear
from routetune.evaluators.passes.calibration import channels, patches, ranges
from routetune.evaluators.passes.calibration.channels import Channels
from routetune.evaluators.passes.precision import quantize
from routetune.evaluators.passes.recipe import Recipe

_IMAGE_LAYOUT = (0, 0, -1)


def whole_ranges(model: ir.Model, recipe: Recipe, workload: Workload) -> ranges.Ranges:
    """The least and the largest value that each layer reads and writes."""
    values = quantize.observed(model)
    _require_layers(values)

    def write(file: BinaryIO) -> None:
        measured = ranges.measure(model, values, _samples(workload), workload.info.plugins)
        np.save(file, np.array([measured[str(value.name)] for value in values]))

    names = [str(value.name) for value in values]
    stored = np.load(kept(workload, "ranges", (recipe.rewrites, names), write))
    return {
        name: (float(low), float(high)) for name, (low, high) in zip(names, stored, strict=True)
    }


def by_channel(model: ir.Model, recipe: Recipe, workload: Workload) -> dict[str, Channels]:
    """The same for each channel and each sample, with their means."""
    layouts: dict[ir.Value, Sequence[int]] = {}
    for layer in quantize.layers(model):
        assert layer.node.inputs[0] is not None
        layouts.setdefault(layer.node.inputs[0], _input_layout(layer))
        if layer.node.op_type == "Conv":
            layouts.setdefault(quantize.activated(layer), _IMAGE_LAYOUT)
    _require_layers(list(layouts))

    def write(file: BinaryIO) -> None:
        seen = channels.measure(model, layouts, _samples(workload), workload.info.plugins)
        np.savez(file, *(np.stack([each.lows, each.highs, each.means]) for each in seen.values()))

    names = [str(value.name) for value in layouts]
    with np.load(kept(workload, "channels", (recipe.rewrites, names), write)) as stored:
        return {name: Channels(*stored[f"arr_{number}"]) for number, name in enumerate(names)}


def covariances(model: ir.Model, recipe: Recipe, workload: Workload) -> dict[str, Array]:
    """Those of the inputs under each convolution's filter, where they are worth measuring."""
    names = [str(layer.node.name) for layer in quantize.layers(model)]

    def write(file: BinaryIO) -> None:
        measured = patches.covariances(model, _samples(workload), workload.info.plugins)
        np.savez(file, *(measured.get(name, np.empty(0)) for name in names))

    with np.load(kept(workload, "covariances", (recipe.rewrites, names), write)) as stored:
        found = {name: stored[f"arr_{number}"] for number, name in enumerate(names)}
    return {name: covariance for name, covariance in found.items() if covariance.size}


def kept(workload: Workload, kind: str, key: object, write: Callable[[BinaryIO], None]) -> Path:
    """A file that is kept with the workload. Of workers that ask together, one writes it."""
    path = workload.folder / f"{kind}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.kept"
    with portalocker.Lock(path.with_suffix(".lock"), flags=portalocker.LOCK_EX):
        if not path.exists():
            with cache_file(path) as draft:
                write(draft)
    return path


def _input_layout(layer: Linear) -> Sequence[int]:
    if layer.node.op_type == "Conv":
        return _IMAGE_LAYOUT
    return -1, layer.weight.shape[1 - layer.weight_axis] if layer.is_plain_product else 1, 1


def _require_layers(values: Sequence[ir.Value]) -> None:
    if not values:
        raise RouteFailure("the model has no fp32 Conv, Gemm or MatMul with weights to quantize")


def _samples(workload: Workload) -> Sequence[Tensors]:
    if not (samples := workload.calibration()):
        raise RouteFailure("there are no samples to calibrate on; give --calibration")
    return samples
