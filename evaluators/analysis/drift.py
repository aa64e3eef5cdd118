"""Follows the error of a model as it is written, step by step. This builds no engine."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from routetune.evaluators.analysis import emulation, subgraphs
from routetune.evaluators.analysis.deviation import deviation
from routetune.evaluators.analysis.findings import Drift, Subject, Trail
from routetune.evaluators.analysis.steps import Steps
from routetune.evaluators.model.tensors import Array

# All the results of one stretch of steps are in memory at once, and each stretch is a session.
_SHORTEST_STRETCH = 16
_MOST_STRETCHES = 64
_LARGEST_LISTED = 5


def follow(subject: Subject, output: str) -> Trail | None:
    """Find where this output's error comes from. None if, as written, it has none."""
    info = subject.workload.info
    model, baseline = subgraphs.load(subject.model, info), subgraphs.load(subject.baseline, info)
    steps = Steps(model, baseline, info)
    errors: dict[str, float] = {}
    drifts: dict[str, Drift] = {}
    for name, actual, right in _results(subject, steps, model, baseline):
        step = steps.all[steps.maker[name]]
        before = max((errors.get(each, 0.0) for each in step.reads), default=0.0)
        # A rewrite may give a name to a tensor of another shape. That tells nothing new.
        after = deviation(actual, right).error if actual.shape == right.shape else before
        is_float = right.dtype.kind == "f"
        largest = float(np.abs(right).max(where=np.isfinite(right), initial=0)) if is_float else 0
        overflows = is_float and after == math.inf and bool(np.isinf(actual).any())
        errors[name] = after
        drifts[name] = Drift(steps.maker[name], step.node, name, before, after, overflows, largest)
    if not errors.get(output):
        return None
    first = _first_of_the_run(drifts, steps, output)
    feeding = set(steps.upstream(steps.maker[output]))
    rises = [each for each in drifts.values() if each.step in feeding and each.after > each.before]
    rises.sort(key=_rise, reverse=True)
    return Trail(first, rises[:_LARGEST_LISTED], steps.upstream(first.step))


def _results(
    subject: Subject, steps: Steps, model: ir.Model, baseline: ir.Model
) -> Iterator[tuple[str, Array, Array]]:
    """Each step's results, rounded and right. A result is held only until its last reader."""
    plugins, count = subject.workload.info.plugins, len(steps.all)
    rounded, exact = emulation.rounded(model, tf32=subject.tf32), emulation.exact(baseline)
    inputs = subject.workload.inputs(subject.sample)
    actual, right = dict(inputs), dict(inputs)
    last_read = {name: number for number, step in enumerate(steps.all) for name in step.reads}
    length = max(_SHORTEST_STRETCH, math.ceil(count / _MOST_STRETCHES))
    for start in range(0, count, length):
        stretch = tuple(range(start, min(start + length, count)))
        names = steps.made_by(stretch)
        actual |= subgraphs.compute(rounded, actual, names, plugins)
        right |= subgraphs.compute(exact, right, names, plugins)
        for name in names:
            yield name, actual[name], right[name]
        for name in actual.keys() - inputs.keys():
            if last_read.get(name, 0) <= stretch[-1]:
                del actual[name], right[name]


def _first_of_the_run(drifts: Mapping[str, Drift], steps: Steps, output: str) -> Drift:
    """Go back from the output through every tensor that has at least half of its error.

    An error that dies out before the output, as that of a clamped mask does, is never reached.
    """
    least = min(drifts[output].after, 1.0) / 2
    reached, waiting = {output}, [output]
    while waiting:
        for name in steps.all[drifts[waiting.pop()].step].reads - reached:
            if name in drifts and drifts[name].after >= least:
                reached.add(name)
                waiting.append(name)
    return min((drifts[name] for name in reached), key=lambda each: (each.step, each.tensor))


def _rise(drift: Drift) -> float:
    """Independent errors add up as their squares do. Past 1, nothing is left to lose."""
    return min(drift.after, 1.0) ** 2 - min(drift.before, 1.0) ** 2
