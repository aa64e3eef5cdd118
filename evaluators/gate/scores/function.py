"""The user's own score."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import ClassVar, Self

import msgspec
import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.base import Batch, Evidence, Score
from routetune.evaluators.gate.scores.rows import Rows, by_row, joined
from routetune.evaluators.model import usercode
from routetune.evaluators.model.tensors import Array

_ARGUMENTS = ("outputs", "inputs", "labels", "reference")


class UserScore(Score, frozen=True):
    """A function of all rows together, which takes any of the arguments above by name."""

    counts_may_differ: ClassVar[bool] = True
    function: str
    arguments: tuple[str, ...]
    outputs: tuple[str, ...]
    has_labels: bool
    says_lower_is_better: bool = msgspec.field(name="is_error")

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """Load the function, and see what it asks for."""
        function = usercode.load(evidence.name)
        with usercode.blamed(evidence.name):
            parameters = inspect.signature(function).parameters.values()
        arguments = [each.name for each in parameters if each.name in _ARGUMENTS]
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            arguments = list(_ARGUMENTS)
        needed = (p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD)
        unknown = [name for name in needed if name not in _ARGUMENTS]
        if unknown or "outputs" not in arguments:
            problem = f"takes '{unknown[0]}'" if unknown else "does not take 'outputs'"
            raise ModelError(
                f"{evidence.name} {problem}. A score's arguments go by name: outputs, and any of "
                "inputs, labels and reference."
            )
        if evidence.labels is not None and "labels" not in arguments:
            raise ModelError(f"{evidence.name} does not take 'labels'. Add that, or drop --labels.")
        is_error = bool(getattr(function, "lower_is_better", False))
        if not hasattr(function, "lower_is_better"):
            evidence.notes.append(
                f"A higher {evidence.name.rpartition(':')[2]} is taken to be better. If it "
                "measures error, set lower_is_better = True on the function."
            )
        names = tuple(evidence.examples[0].outputs)
        return cls(evidence.name, tuple(arguments), names, evidence.labels is not None, is_error)

    @property
    def lower_is_better(self) -> bool:
        return self.says_lower_is_better

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """Each row's label, if it has one."""
        return np.zeros(reference.rows) if labels is None else labels

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        return [by_row(batch.outputs[name], batch.rows) for name in self.outputs]

    def value(self, rows: Rows, reference: Rows) -> float:
        return self._call(self._outputs(rows), rows, reference)

    def reads(self, rows: Rows) -> list[str]:
        """Those that the function asks for."""
        outputs = self._outputs(rows)
        self._call(outputs, rows, rows)
        return list(outputs.read)

    def _call(self, outputs: "_Joined", rows: Rows, reference: Rows) -> float:
        expected = self._outputs(reference)
        available = {
            "outputs": outputs,
            "inputs": _Joined([spec.name for spec in rows.workload.info.inputs], rows.inputs),
            "labels": joined(rows.truths()) if self.has_labels else expected,
            "reference": expected,
        }
        with usercode.blamed(self.function), np.errstate(all="ignore"):
            function = usercode.load(self.function)
            return float(function(**{name: available[name] for name in self.arguments}))

    def _outputs(self, rows: Rows) -> "_Joined":
        return _Joined(self.outputs, lambda name: rows.records(self.outputs.index(name)))


class _Joined(Mapping[str, Array | list[Array]]):
    """Tensors by name. Each is joined over the samples only if the function asks for it."""

    def __init__(self, names: Iterable[str], blocks: Callable[[str], Iterable[Array]]) -> None:
        self._names = list(names)
        self._blocks = blocks
        self.read: dict[str, Array | list[Array]] = {}

    def __getitem__(self, name: str) -> Array | list[Array]:
        if name not in self._names:
            raise KeyError(f"{name!r} is not among {self._names}")
        if name not in self.read:
            self.read[name] = joined(self._blocks(name))
        return self.read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
