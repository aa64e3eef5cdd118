"""What is exported, and the check that the export computes the same."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from routetune.evaluators.checkpoints import tracing
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.base import Question

OPSET = 18  # The exporter's own, which TensorRT 10 parses.
# Two fp32 runtimes differ by about 1e-6 of an output's size, and by 1e-4 in deep decoders.
TOLERANCE = 2e-3


@dataclass(frozen=True)
class Case:
    """Inputs, and what the model's own library answers."""

    inputs: Tensors
    outputs: Tensors


@dataclass(frozen=True)
class Questions:
    """What a model's task and its own library are both asked."""

    of: Callable[[Any], Iterable[Question]]
    """Is given the task."""
    dims: str = ""
    """A range that holds them, as --dim takes it."""


@dataclass
class Subject:
    """A loaded model, with all that its export needs."""

    model: torch.nn.Module
    call: Callable[[dict[str, torch.Tensor]], Sequence[torch.Tensor]]
    """Runs the model on inputs by name. Its results are in the order of a case's outputs."""
    axes: Mapping[str, Mapping[int, str]]
    """The name of each open dimension, by input."""
    cases: list[Case]
    """The first is traced. The others have other shapes."""
    described: str
    notes: list[str] = field(default_factory=list)
    questions: Questions | None = None


class _Positional(torch.nn.Module):  # type: ignore[misc]
    """A model that takes plain tensors in order and returns plain tensors."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.model = subject.model
        self._call = subject.call
        self._names = list(subject.cases[0].inputs)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self._call(dict(zip(self._names, tensors, strict=True))))


def as_torch(inputs: Tensors) -> dict[str, torch.Tensor]:
    """Copies, since the exporter takes two views of one array for one input."""
    return {name: torch.tensor(value) for name, value in inputs.items()}


def of_one_call(
    model: Any,
    run: Callable[[dict[str, torch.Tensor]], Mapping[str, torch.Tensor]],
    batches: Sequence[Tensors],
    axes: Mapping[int, str],
    *wanted: str,
) -> Subject:
    """A model that `run` calls. Unless outputs are `wanted`, its head's are, or else its last."""
    results = [run(as_torch(inputs)) for inputs in batches]
    heads = [name for name in ("logits", "start_logits", "end_logits") if name in results[0]]
    names = list(wanted) or heads or ["last_hidden_state"]
    cases = [
        Case(inputs, {name: result[name].numpy() for name in names})
        for inputs, result in zip(batches, results, strict=True)
    ]

    def call(inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        result = run(inputs)
        return [result[name] for name in names]

    return Subject(model, call, dict.fromkeys(batches[0], axes), cases, type(model).__name__)


def write(subject: Subject, target: Path) -> None:
    """Export with PyTorch's own exporter."""
    traced = subject.cases[0]
    program = tracing.exported(
        _Positional(subject).eval(),
        tuple(as_torch(traced.inputs).values()),
        input_names=list(traced.inputs),
        output_names=list(traced.outputs),
        dynamic_shapes=(tuple(dict(subject.axes[name]) for name in traced.inputs),),
        opset_version=OPSET,
    )
    save(program, target)


def save(program: "torch.onnx.ONNXProgram", target: Path) -> None:
    """Write an export, without the exporter's stack traces, which hold this machine's paths."""
    graph = program.model.graph
    graph.metadata_props.clear()
    for node in graph.all_nodes():
        node.metadata_props.clear()
    program.save(target, external_data=False)  # Over 2 GB, it writes a weights file anyway.


def checked(model: Path, cases: Sequence[Case], source: object) -> tuple[Reference, float]:
    """The opened export, and how far it is from PyTorch. Too far is refused."""
    advice = "Export it to ONNX another way, and sweep that file."
    largest = 0.0
    try:
        reference = Reference(model)
        answers = [reference.run(case.inputs) for case in cases]
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise ModelError(
            f"The export of {source} does not run: {first_line(error)} {advice}"
        ) from None
    for case, answer in zip(cases, answers, strict=True):
        for name, expected in case.outputs.items():
            apart = difference(answer[name], expected)
            if not apart <= TOLERANCE:
                shape = show_shape(next(iter(case.inputs.values())).shape)
                raise ModelError(
                    f"The export of {source} is wrong: for an input of {shape}, '{name}' is off "
                    f"from PyTorch's by {apart:.2g} of its size. {advice}"
                )
            largest = max(largest, apart)
    return reference, largest


def difference(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest error, as a share of the largest value."""
    if actual.shape != expected.shape:
        return np.inf
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    actual, expected = (each[finite].astype(np.float64) for each in (actual, expected))
    size = np.abs(expected).max(initial=0)
    return float(np.abs(actual - expected).max(initial=0) / (size or 1))
