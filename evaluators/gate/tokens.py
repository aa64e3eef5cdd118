"""Pools the losses of answers that are tokens over all their positions together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.criteria import Criteria

# A fault at one shape shows in a few positions only, which the mean over all would hide.
_WORST_SAMPLE_FACTOR = 10


@dataclass(frozen=True)
class Judged:
    """The losses on one sample or text, each a mean over its positions."""

    accuracy: Accuracy
    label: str
    positions: int


def pooled(worst: Accuracy, judged: Sequence[Judged], criteria: Criteria) -> Accuracy:
    """Put means over all positions in the place of the worst, for the checks that ask for that.

    A bundle has only one sample. Too few positions tell nothing of the means, so that is
    held only to the bound on a single sample.
    """
    names = [check.name for check in criteria.checks if check.is_mean]
    if not names or worst.fault:
        return worst
    means = {name: _mean(judged, name) if len(judged) > 1 else 0.0 for name in names}
    places = dict.fromkeys(means, f"over {sum(each.positions for each in judged)} positions")
    outlier = max(judged, key=lambda each: each.accuracy.losses["kl"])
    divergence = outlier.accuracy.losses["kl"]
    if divergence / _WORST_SAMPLE_FACTOR > means["kl"]:
        means["kl"] = divergence / _WORST_SAMPLE_FACTOR
        places["kl"] = f"that is 1/{_WORST_SAMPLE_FACTOR} of {divergence:.3g}, on {outlier.label}"
    return replace(worst, losses={**worst.losses, **means}, places={**worst.places, **places})


def _mean(judged: Sequence[Judged], name: str) -> float:
    losses = [each.accuracy.losses[name] for each in judged]
    return float(np.average(losses, weights=[each.positions for each in judged]))
