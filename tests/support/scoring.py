"""Workloads with a score, for models whose outputs are simply their inputs."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

from routetune.evaluators import tasks
from routetune.evaluators.data.samples.workload import Split
from routetune.evaluators.gate import verdict
from support import models

_TYPES = {"float32": "float", "int64": "int64"}
_numbers = itertools.count()


def passing_through(outputs, batch=None, extra=None, **options):
    """The workload of a model that returns these arrays, given to it `batch` rows at a time."""
    given = {f"in_{name}": value for name, value in outputs.items()} | (extra or {})

    def listed(arrays):
        return ", ".join(
            models.tensor(name, ("N", *value.shape[1:]), _TYPES[value.dtype.name])
            for name, value in arrays.items()
        )

    body = " ".join(f"{name} = Identity(in_{name})" for name in outputs)
    model = models.build(f"({listed(given)}) => ({listed(outputs)})", body)
    folder = Path(f"samples{next(_numbers)}").absolute()
    folder.mkdir()
    rows = len(next(iter(given.values())))
    for start in range(0, rows, batch or rows):
        split = {name: value[start : start + (batch or rows)] for name, value in given.items()}
        np.savez(folder / f"s{start}.npz", **split)
    return models.workload(
        models.save(model, folder.with_suffix(".onnx")), inputs=folder, **options
    )


def engine(made, outputs, calls=None):
    """An engine that answers with the matching rows of these arrays."""
    answers = {}
    start = 0
    for index, sample in made.gated():
        inputs = made.inputs(index)
        if not sample.is_generated:
            end = start + len(next(iter(inputs.values())))
            answers[_key(inputs)] = {name: value[start:end] for name, value in outputs.items()}
            start = end

    def run(inputs, profile):
        if calls is not None:
            calls.append(_key(inputs))
        return answers[_key(inputs)]

    return run


def judged(made, run, score, *, calibrated=False, split=Split.ALL, **bound):
    """Why an engine fails the gate or None, and its accuracy."""
    # An engine that looks its answers up knows no batches but the stored ones.
    criteria = replace(models.criteria(made, score=score, **bound), keeps_rows_apart=False)
    accuracy = verdict.check(
        tasks.over_function(run, made), made, criteria, calibrated=calibrated, split=split
    )
    return criteria.reason(accuracy), accuracy


def scored(score, reference, answers, batch=None, extra=None, labels=None):
    """The result of an engine that gives `answers`, where the model gives `reference`."""
    if isinstance(labels, np.ndarray):
        np.save("labels.npy", labels)
        labels = "labels.npy"
    made = passing_through(reference, batch, extra, score=score, labels=labels)
    reason, accuracy = judged(made, engine(made, answers), score, max_drop="99%")
    assert accuracy.score, reason
    return accuracy.score


def _key(inputs):
    return b"".join(value.tobytes() for value in inputs.values())
