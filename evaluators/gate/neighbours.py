"""Checks that a row's answer is its own: the rest of its batch is changed, and it must stay.

An engine is compared with itself at the same shape, so its rounding, however coarse, cancels.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace

import msgspec
import numpy as np

from routetune.configs.atomic import cache_file
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate import masks
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.auto.hints import Hints
from routetune.evaluators.gate.comparison import compare, worst_of
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.base import Task

FILE = "neighbours.json"
_EXTREME, _INFINITE, _ALONE = "beside extreme rows", "beside infinite values", "alone"
# Another batch size may get other kernels, which round otherwise but not by so many times more.
_OTHER_KERNELS = 3


class Probe(msgspec.Struct, frozen=True):
    """A batch made of one sample, and the changes to it that the reference's rows ignore."""

    index: int
    own_rows: int
    rows: int
    changes: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    def kept(self, change: str) -> int:
        """How many of the first rows stay as they are."""
        return 1 if change == _ALONE else self.rows // 2

    def inputs(self, workload: Workload, change: str = "") -> Tensors:
        """The batch, with the other rows changed or taken away."""
        inputs, kept = workload.inputs(self.index), self.kept(change)
        for spec in workload.info.inputs:
            value = inputs[spec.name]
            if value.shape[:1] == (self.own_rows,) and value.size and not spec.decides_shape:
                value = np.resize(
                    value, (kept if change == _ALONE else self.rows, *value.shape[1:])
                )
                if change in (_EXTREME, _INFINITE):
                    value[kept:] = _extreme(value, change)[kept:]
                inputs[spec.name] = value
        return inputs


def store(workload: Workload, reference: Callable[[Tensors], Tensors], *, is_smooth: bool) -> None:
    """Find what the reference keeps apart. One that is not smooth ranks, indexes or loops."""
    if probe := _choose(workload):
        with contextlib.suppress(ModelError):  # The reference does not run on such a batch.
            usual = reference(probe.inputs(workload))
            for change in (_EXTREME, _ALONE, _INFINITE) if is_smooth else (_EXTREME,):
                probe = _with_change(probe, change, workload, reference, usual)
    with cache_file(workload.folder / FILE) as file:
        file.write(msgspec.json.encode(probe if probe and probe.outputs else None))


def check(task: Task, workload: Workload, criteria: Criteria) -> Accuracy | None:
    """The losses of the rows that were kept, or None if the reference has no rows of their own."""
    path = workload.folder / FILE
    probe = msgspec.json.decode(path.read_bytes(), type=Probe | None) if path.exists() else None
    if probe is None:
        return None
    hints = Hints.of(workload)

    def answer(change: str = "") -> Tensors:
        inputs = probe.inputs(workload, change)
        outputs = task.answer(inputs, _profile(workload, inputs) or 0)
        return {name: outputs[name].copy() for name in probe.outputs}

    def compared(outputs: Tensors, expected: Tensors) -> Accuracy:
        specs = [spec for spec in workload.info.outputs if spec.name in outputs]
        return compare(outputs, expected, specs, criteria, hints)

    usual, judged = answer(), []
    # Without a score, the smallest batch is held to the reference as any sample is.
    for change in (each for each in probe.changes if each != _ALONE or criteria.score):
        moved, kept = {}, probe.kept(change)
        for name, value in answer(change).items():
            is_rounded = value.dtype.kind == "f" or change != _ALONE
            if is_rounded and value.shape[1:] == usual[name].shape[1:]:
                moved[name] = np.concatenate([value[:kept], usual[name][kept:]])
        accuracy = compared(moved, usual)
        if change == _ALONE:
            own = compared(usual, workload.reference(probe.index)).losses
            far = accuracy.losses.items()
            losses = {n: loss for n, loss in far if loss > _OTHER_KERNELS * own.get(n, np.inf)}
            accuracy = replace(accuracy, losses=losses)
        judged.append((accuracy, change))
    return worst_of(judged)


def _choose(workload: Workload) -> Probe | None:
    """The first sample that is a batch, or that a profile takes if it is repeated."""
    smallest = {shape[0] for p in workload.info.profiles for shape in p.min.values() if shape}
    for index, _ in workload.gated():
        largest = max(workload.inputs(index).values(), key=lambda v: (v.ndim > 1, v.size))
        own = len(largest) if largest.ndim > 1 and largest.size else 0
        for rows in (own, 2, *sorted(smallest)) if own else ():
            probe = Probe(index, own, rows)
            if rows > 1 and _profile(workload, probe.inputs(workload)) is not None:
                return probe
    return None


def _with_change(
    probe: Probe, change: str, workload: Workload, run: Callable[[Tensors], Tensors], usual: Tensors
) -> Probe:
    """The first change tells which outputs have rows of their own. Any other must keep those."""
    inputs, kept = probe.inputs(workload, change), probe.kept(change)
    is_idle = {
        _INFINITE: not any(value.dtype.kind == "f" for value in inputs.values()),
        _ALONE: probe.rows != probe.own_rows or _profile(workload, inputs) is None,
    }
    if is_idle.get(change):
        return probe
    apart = tuple(
        name
        for name, value in run(inputs).items()
        if usual[name].shape[:1] == (probe.rows,) and _stays(value[:kept], usual[name][:kept])
    )
    if change == _EXTREME:
        return Probe(probe.index, probe.own_rows, probe.rows, (change,), apart)
    if set(apart) >= set(probe.outputs):
        return msgspec.structs.replace(probe, changes=(*probe.changes, change))
    return probe


def _stays(value: Array, usual: Array) -> bool:
    if value.shape != usual.shape or value.dtype.kind != "f":
        return np.array_equal(value, usual)
    size = np.abs(usual).max(where=np.abs(usual) < -masks.CEILING, initial=0)
    return np.allclose(value, usual, rtol=1e-4, atol=1e-5 * size, equal_nan=True)


def _extreme(value: Array, change: str) -> Array:
    """Floats grow, masks and lengths fill up, and tokens are drawn anew from those there are."""
    if value.dtype.kind == "f" and not np.isin(value, (0, 1)).all():
        with np.errstate(over="ignore"):
            grown = 100 * value.reshape(len(value), -1)
            # Normalising a row undoes a factor, but leaves a lone peak.
            grown[:, 0] = np.inf if change == _INFINITE else 10 * np.abs(grown).max()
        return grown.reshape(value.shape)
    if value.ndim == 1:
        return np.full_like(value, value.max())
    if np.isin(value, (0, 1)).all():  # The longest row of a mask begins with a token.
        return np.broadcast_to(value[:, :1].max(0), value.shape)
    return np.random.default_rng(0).choice(np.unique(value), value.shape)


def _profile(workload: Workload, inputs: Tensors) -> int | None:
    return next((n for n, each in enumerate(workload.info.profiles) if each.takes(inputs)), None)
