"""Holds an engine, at the shapes that no real sample has, to the error that it has on real ones.

A score says nothing of generated samples, so alone it would pass an engine that is wrong only at
its largest shape.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from routetune.evaluators.gate.accuracy import Fault
from routetune.evaluators.gate.scores.base import Batch
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.base import Case

# Generated inputs lie outside what 8 bits were calibrated on, and one row varies more than many.
_TIMES_THE_REAL_ERROR = 5
_ALWAYS_ALLOWED = 0.1
"""Of the output's usual size."""


@dataclass(frozen=True)
class _Seen:
    error: float
    size: float
    label: str


class Spread:
    """Gathers the root mean square of each output's error, on real and on generated samples."""

    def __init__(self) -> None:
        self._real: defaultdict[str, list[_Seen]] = defaultdict(list)
        self._generated: defaultdict[str, list[_Seen]] = defaultdict(list)

    def add(self, case: Case, inputs: Tensors, names: Sequence[str], *, generated: bool) -> None:
        """Take in these outputs of one answer, less their padding."""
        for name in (each for each in names if case.expected[each].dtype.kind == "f"):
            found, expected = case.found[name], case.expected[name]
            counted = np.isfinite(expected) & np.isfinite(found)
            if expected.ndim == 3:
                counted &= Batch(inputs, {}, 0).unpadded(expected.shape[:2])[..., None]
            expected = expected[counted].astype(np.float64)
            seen = _Seen(_rms(found[counted] - expected), _rms(expected), case.label)
            (self._generated if generated else self._real)[name].append(seen)

    def require_even(self) -> None:
        """Raise a Fault if a generated sample's answer is far further off than any real one's."""
        for name, real in self._real.items():
            worst = max(each.error for each in real)
            usual = float(np.mean([each.size for each in real]))
            for seen in self._generated[name]:
                size = max(usual, seen.size)
                if seen.error > max(_TIMES_THE_REAL_ERROR * worst, _ALWAYS_ALLOWED * size):
                    raise Fault(
                        f"output '{name}' is off by {seen.error:.2g} on {seen.label}, and by at "
                        f"most {worst:.2g} on your samples"
                    )


def _rms(values: Array) -> float:
    return float(np.sqrt(np.square(values).sum() / max(values.size, 1)))
