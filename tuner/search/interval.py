"""A speed-up and its interval, from costs paired by round."""

import math
import statistics
from collections.abc import Mapping, Sequence
from functools import cache
from operator import sub

from routetune.evaluators.backends.results import Speedup

_TRIMMED = 0.15  # From each end
_POLISHES = 2

ByRound = Mapping[int, Sequence[float]]
"""For each contender, one figure from each of the same rounds."""


def typical(figures: ByRound) -> dict[int, float]:
    """One figure for each contender: its trimmed geometric mean, with the machine's drift out.

    A round's drift is the median of how far each is from its usual figure, as in Tukey's median
    polish. Between only two contenders, the ratio is exactly the estimate of `speedup`.
    """
    logs = {id: list(map(math.log, each)) for id, each in figures.items()}
    rounds = list(zip(*logs.values(), strict=True))
    drifts = [0.0] * len(rounds)
    for _ in range(_POLISHES):
        usual = [statistics.median(map(sub, each, drifts)) for each in logs.values()]
        drifts = [statistics.median(map(sub, each, usual)) for each in rounds]
    level = statistics.fmean(_trimmed(drifts))
    steadied = {id: _trimmed(list(map(sub, each, drifts))) for id, each in logs.items()}
    return {id: math.exp(level + statistics.fmean(each)) for id, each in steadied.items()}


def speedup_among(costs: ByRound, before: int, after: int, alpha: float = 0.05) -> Speedup:
    """The ratio of two contenders' `typical` costs, in the interval that their own rounds give."""
    usual, paired = typical(costs), speedup(costs[before], costs[after], alpha)
    ratio = usual[before] / usual[after]
    return Speedup(ratio, min(ratio, paired.low), max(ratio, paired.high))


def speedup(before: Sequence[float], after: Sequence[float], alpha: float = 0.05) -> Speedup:
    """Tukey and McLaughlin's interval on the trimmed mean of the logarithms of each round's ratio.

    Trimming keeps a round that something else disturbed from moving the estimate.
    """
    logs = [math.log(old / new) for old, new in zip(before, after, strict=True)]
    kept = _trimmed(logs)
    cut = (len(logs) - len(kept)) // 2
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = math.sqrt(
        statistics.variance(winsorised) * (len(logs) - 1) / len(kept) / (len(kept) - 1)
    )
    centre, margin = statistics.fmean(kept), t_critical(alpha, len(kept) - 1) * error
    return Speedup(math.exp(centre), math.exp(centre - margin), math.exp(centre + margin))


def _trimmed(values: Sequence[float]) -> list[float]:
    cut = round(_TRIMMED * len(values))
    return sorted(values)[cut : len(values) - cut]


@cache
def t_critical(alpha: float, freedom: int) -> float:
    """The t beyond which, on the two sides together, `alpha` of Student's distribution lies."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _within(middle, freedom) < 1 - alpha else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


def _within(angle: float, freedom: int) -> float:
    """P(|T| < √freedom · tan(angle)). Under that substitution the density is cos^(freedom − 1)."""
    odd = freedom % 2
    area, whole = (angle, math.pi / 2) if odd else (math.sin(angle), 1.0)
    for power in range(3 - odd, freedom, 2):  # Integration by parts raises the power by two.
        area = (math.cos(angle) ** (power - 1) * math.sin(angle) + (power - 1) * area) / power
        whole *= (power - 1) / power
    return area / whole
