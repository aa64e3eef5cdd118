"""Batches that differ from a sample in some rows only, to show whether rows affect each other."""

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from routetune.configs.atomic import cache_file
from routetune.evaluators.data.samples.expected import ReferenceRunner
from routetune.evaluators.data.samples.workload import ROW_INPUTS, Workload
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import files
from routetune.evaluators.model.tensors import Array, Tensors

EXTREME, INFINITE, ALONE = "beside extreme rows", "beside infinite values", "alone"
_SMALLEST_MASK = 9000  # A masked logit says nothing of the size of the others.
_FILE = "neighbours.json"
# These rank, index or loop by value, so a rounding or an infinity can change what they do.
_ROUGH = ("Loop", "TopK", "NonMaxSuppression", "GridSample", "RoiAlign", "MaxRoiPool")


class Varied(msgspec.Struct, frozen=True):
    """A batch made of one sample, and the changes to it that the reference's rows ignore."""

    index: int
    own_rows: int
    rows: int
    changes: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    def kept(self, change: str) -> int:
        """How many of the first rows stay as they are."""
        return 1 if change == ALONE else self.rows // 2

    def inputs(self, workload: Workload, change: str = "") -> Tensors:
        """The batch, with the other rows changed or taken away."""
        inputs, kept = workload.inputs(self.index), self.kept(change)
        for spec in workload.info.inputs:
            value = inputs[spec.name]
            if value.shape[:1] == (self.own_rows,) and value.size and not spec.decides_shape:
                value = np.resize(value, (kept if change == ALONE else self.rows, *value.shape[1:]))
                if change in (EXTREME, INFINITE):
                    value[kept:] = _extreme(value, change)[kept:]
                inputs[spec.name] = value
        return inputs


def load(workload: Workload) -> Varied | None:
    """None where the reference has no rows of their own, and in a bundle."""
    path = workload.folder / _FILE
    return msgspec.json.decode(path.read_bytes(), type=Varied | None) if path.exists() else None


def store(model: Path, workload: Workload, reference: ReferenceRunner) -> None:
    """Find what the reference keeps apart, unless that is known."""
    if (workload.folder / _FILE).exists():
        return
    if batch := _choose(workload):
        is_rough = any(node.op_type in _ROUGH for node in files.load(model).graph.all_nodes())
        run = partial(reference.run, label="a batch")
        with contextlib.suppress(ModelError):  # The reference does not run on such a batch.
            usual = run(batch.inputs(workload))
            for change in (EXTREME,) if is_rough else (EXTREME, ALONE, INFINITE):
                batch = _with_change(batch, change, workload, run, usual)
            with cache_file(workload.folder / ROW_INPUTS) as file:
                file.write(msgspec.json.encode(_row_inputs(batch, workload, run, usual)))
    with cache_file(workload.folder / _FILE) as file:
        file.write(msgspec.json.encode(batch if batch and batch.outputs else None))


def _choose(workload: Workload) -> Varied | None:
    """The first sample that is a batch, or that a profile takes if it is repeated."""
    smallest = {shape[0] for p in workload.info.profiles for shape in p.min.values() if shape}
    for index, _ in workload.gated():
        largest = max(workload.inputs(index).values(), key=lambda v: (v.ndim > 1, v.size))
        own = len(largest) if largest.ndim > 1 and largest.size else 0
        for rows in (own, 2, *sorted(smallest)) if own else ():
            batch = Varied(index, own, rows)
            if rows > 1 and profile_of(workload, batch.inputs(workload)) is not None:
                return batch
    return None


def _with_change(
    batch: Varied,
    change: str,
    workload: Workload,
    run: Callable[[Tensors], Tensors],
    usual: Tensors,
) -> Varied:
    """The first change tells which outputs have rows of their own. Any other must keep those."""
    inputs, kept = batch.inputs(workload, change), batch.kept(change)
    is_idle = {
        INFINITE: not any(value.dtype.kind == "f" for value in inputs.values()),
        ALONE: batch.rows != batch.own_rows or profile_of(workload, inputs) is None,
    }
    if is_idle.get(change):
        return batch
    apart = tuple(
        name
        for name, value in run(inputs).items()
        if usual[name].shape[:1] == (batch.rows,) and _stays(value[:kept], usual[name][:kept])
    )
    if change == EXTREME:
        return Varied(batch.index, batch.own_rows, batch.rows, (change,), apart)
    if set(apart) >= set(batch.outputs):
        return msgspec.structs.replace(batch, changes=(*batch.changes, change))
    return batch


def _row_inputs(
    batch: Varied, workload: Workload, run: Callable[[Tensors], Tensors], usual: Tensors
) -> list[str]:
    """The inputs that have rows, if the last row's whole answer is the same when it is alone."""
    whole, first = batch.inputs(workload), batch.inputs(workload, ALONE)
    last = {name: value[-1:] for name, value in whole.items() if value.shape != first[name].shape}
    if set(batch.outputs) != usual.keys() or profile_of(workload, first) is None:
        return []
    found = run(whole | last)
    return list(last) if all(_stays(found[name], usual[name][-1:]) for name in usual) else []


def _stays(value: Array, usual: Array) -> bool:
    if value.shape != usual.shape or value.dtype.kind != "f":
        return np.array_equal(value, usual)
    size = np.abs(usual).max(where=np.abs(usual) < _SMALLEST_MASK, initial=0)
    return np.allclose(value, usual, rtol=1e-4, atol=1e-5 * size, equal_nan=True)


def _extreme(value: Array, change: str) -> Array:
    """Floats grow, masks and lengths fill up, and tokens are drawn anew from those there are."""
    if value.dtype.kind == "f" and not np.isin(value, (0, 1)).all():
        with np.errstate(over="ignore"):
            grown = 100 * value.reshape(len(value), -1)
            # Normalising a row undoes a factor, but leaves a lone peak.
            grown[:, 0] = np.inf if change == INFINITE else 10 * np.abs(grown).max()
        return grown.reshape(value.shape)
    if value.ndim == 1:
        return np.full_like(value, value.max())
    if np.isin(value, (0, 1)).all():  # The longest row of a mask begins with a token.
        return np.broadcast_to(value[:, :1].max(0), value.shape)
    return np.random.default_rng(0).choice(np.unique(value), value.shape)


def profile_of(workload: Workload, inputs: Tensors) -> int | None:
    """The first that takes these inputs."""
    return next((n for n, each in enumerate(workload.info.profiles) if each.takes(inputs)), None)
