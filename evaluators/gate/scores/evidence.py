"""What a score is fitted to a model from, and how it chooses among several outputs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from routetune.configs.settings import Settings
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.base import Batch
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Array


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
    notes: list[str] = field(default_factory=list)
    """What was assumed, for the user to check."""

    def output(self, fits: Callable[[Array], bool], kind: str, *usual_names: str) -> str:
        """The one output that fits. Among several, the first pattern that matches any decides."""
        first = self.examples[0]
        names = [self.named_output] if self.named_output else list(first.outputs)
        has_rows = [
            name
            for name in names
            if first.rows == 1 or first.outputs[name].shape[:1] == (first.rows,)
        ]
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
