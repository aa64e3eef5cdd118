"""What every score provides, what it is fitted from, and the two ways of comparing scores."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import msgspec
import numpy as np

from routetune.configs.settings import Settings
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.bound import ScoreResult, relative_drop
from routetune.evaluators.gate.scores.rows import Rows, by_row
from routetune.evaluators.gate.scores.statistics import group_margin, ratio_margin
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Array, Tensors

_GROUPS = 10
_FEWEST_IN_A_GROUP = 2


@dataclass(frozen=True)
class Batch:
    """One sample, with the answers that an engine or the reference gave to it."""

    inputs: Tensors
    outputs: Tensors
    rows: int

    def output(self, name: str) -> Array:
        """An output with a first axis of rows."""
        value = self.outputs[name]
        if self.rows > 1 and value.shape[:1] != (self.rows,):
            raise ModelError(
                f"The output '{name}' has the shape {show_shape(value.shape)} for a batch of "
                f"{self.rows}, so its rows cannot be told apart. Give samples of one row each."
            )
        return by_row(value, self.rows)

    def unpadded(self, shape: tuple[int, ...]) -> Array:
        """Which positions of this shape count, by the input that is named as a mask."""
        for name, value in self.inputs.items():
            if "mask" in name.lower() and value.shape == shape:
                # PyTorch's key_padding_mask marks the padding, where others mark the tokens.
                return np.asarray(value == 0 if "padding" in name.lower() else value != 0)
        return np.ones(shape, bool)


@dataclass
class Evidence:
    """The reference's answers to a few samples, with what the user asked for."""

    settings: Settings
    name: str
    named_output: str
    examples: Sequence[Batch]
    example_labels: Sequence[Array] | None
    """Each example's own rows of the labels."""
    labels: Array | None
    rows: int
    """How many there are in all the samples."""
    classes: Sequence[str] = ()
    """The names of the task's classes, by number."""
    notes: list[str] = field(default_factory=list)
    """What was assumed, for the user to check."""

    def output(self, fits: Callable[[Array], bool], kind: str, *usual_names: str) -> str:
        """The one output that fits. Among several, the first pattern that matches any decides."""
        first = self.examples[0]
        names = [self.named_output] if self.named_output else list(first.outputs)
        rows = first.rows
        has_rows = [name for name in names if rows == 1 or first.outputs[name].shape[:1] == (rows,)]
        candidates = [name for name in has_rows if fits(first.output(name))]
        if not candidates:
            raise ModelError(
                f"--score {self.name} needs an output of {kind}, and there is only "
                f"{self.described(names)}. Choose another score, or write your own."
            )
        for pattern in usual_names:
            if matching := [name for name in candidates if re.search(pattern, name.lower())]:
                candidates = matching
                break
        if len(candidates) > 1:
            raise ModelError(
                f"--score {self.name} could be taken of {self.described(candidates)}. Name one, as "
                f"in --score {candidates[0]}={self.name}."
            )
        return candidates[0]

    def described(self, names: Sequence[str]) -> str:
        """These outputs with their types and shapes."""
        outputs = self.examples[0].outputs
        return ", ".join(
            f"'{name}' ({outputs[name].dtype}, {show_shape(outputs[name].shape)})" for name in names
        )

    def values(self, name: str) -> list[Array]:
        """One output of each example."""
        return [example.output(name) for example in self.examples]


class Score(msgspec.Struct, frozen=True, tag=True):
    """A score, with all that was settled about how this model's outputs are read.

    Samples go by one at a time. Each leaves a record, and the score follows from the records.
    """

    counts_may_differ: ClassVar[bool] = False
    """Whether an engine may return another number of boxes or tokens than the reference."""
    is_error: ClassVar[bool] = False
    if_empty: ClassVar[str] = "the samples hold nothing to score"
    """Why the reference would have no score."""

    @property
    def lower_is_better(self) -> bool:
        """Whether it measures error."""
        return self.is_error

    def truth(self, reference: Batch, labels: Array | None) -> Array:
        """The right answer for each row: from its label, or else from the reference."""
        raise NotImplementedError

    def record(self, batch: Batch, truth: Array) -> list[Array]:
        """What must be kept of these answers, as arrays with a first axis of rows."""
        raise NotImplementedError

    def store(self, rows: Rows, index: int, reference: Batch, labels: Array | None) -> Array:
        """Add the reference's record of one sample to the rows, with the truth that it returns."""
        truth = self.truth(reference, labels)
        rows.truth.add(index, [truth])
        rows.recorded.add(index, self.record(reference, truth))
        return truth

    def value(self, rows: Rows, reference: Rows) -> float:
        """The score over these rows together."""
        raise NotImplementedError

    def reads(self, rows: Rows) -> list[str]:
        """The outputs that it judges. Its fields of these names say which."""
        return [name for field in ("output", "lengths") if (name := getattr(self, field, None))]

    def compare(self, engine: Rows, reference: Rows) -> ScoreResult:
        """Both scores on the same rows. The interval comes from disjoint groups of them."""
        value, expected = self.value(engine, reference), self.value(reference, reference)
        drop = relative_drop(value, expected, self.lower_is_better)
        margin = self._margin(engine, reference, abs(expected) or 1.0)
        interval = None if margin is None else (drop - margin, drop + margin)
        return ScoreResult(value, expected, self.lower_is_better, len(engine), interval)

    def _margin(self, engine: Rows, reference: Rows, scale: float) -> float | None:
        groups = min(_GROUPS, len(engine) // _FEWEST_IN_A_GROUP)
        differences = []
        for number in range(groups):
            own, expected = engine.group(number, groups), reference.group(number, groups)
            try:
                differences.append(self.value(own, expected) - self.value(expected, expected))
            except ModelError:  # The user's function need not take so few rows.
                return None
        drops = [each / scale for each in differences if math.isfinite(each)]
        return group_margin(drops, len(engine)) if len(drops) > 1 else None


class MeanScore(Score, frozen=True):
    """A score that follows from a mean cost, such as errors for each word.

    Its record has two columns: each row's cost, which is never negative, and its weight.
    """

    step: ClassVar[float] = 1.0
    """The cost of one changed answer, or 0 where costs vary smoothly."""
    is_sample_by_sample: ClassVar[bool] = True
    """Whether a row's cost is known without the other rows."""

    def of_cost(self, cost: float) -> float:
        """The score at this mean cost."""
        return cost if self.is_error else 1 - cost

    def cost_of(self, value: float) -> float:
        """The mean cost at this score."""
        return value if self.is_error else 1 - value

    def costs(self, rows: Rows, reference: Rows) -> Array:
        """Each row's cost and weight."""
        return np.concatenate(list(rows.records()))

    def value(self, rows: Rows, reference: Rows) -> float:
        return self.of_cost(_mean(self.costs(rows, reference)))

    def compare(self, engine: Rows, reference: Rows) -> ScoreResult:
        """Both scores on the same rows, with an interval from each row's difference."""
        own, expected = self.costs(engine, reference), self.costs(reference, reference)
        cost, baseline = _mean(own), self.of_cost(_mean(expected))
        interval = None
        if np.count_nonzero(own[:, 1]) > 1:
            margin = ratio_margin(own[:, 0] - expected[:, 0], own[:, 1], self.step)
            low, high = (
                relative_drop(self.of_cost(each), baseline, self.lower_is_better)
                for each in (max(cost - margin, 0), cost + margin)
            )
            interval = (low, high)
        return ScoreResult(self.of_cost(cost), baseline, self.lower_is_better, len(own), interval)


def cost_record(costs: Array, counted: Array) -> list[Array]:
    """A mean score's record, from the cost at each position and whether that position counts."""
    axes = tuple(range(1, costs.ndim))
    columns = [np.where(counted, costs, 0).sum(axes, np.float64), counted.sum(axes, np.float64)]
    return [np.stack(columns, axis=1)]


def _mean(costs: Array) -> float:
    cost, weight = costs.sum(axis=0)
    return float(cost / weight) if weight else math.nan
