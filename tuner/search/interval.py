"""A speed-up and its interval, from costs paired by round."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

from routetune.evaluators.backends.results import Speedup

_TRIMMED = 0.15  # From each end


def speedup(before: Sequence[float], after: Sequence[float], alpha: float = 0.05) -> Speedup:
    """Tukey and McLaughlin's interval on the trimmed mean of the logarithms of each round's ratio.

    Trimming keeps a round that something else disturbed from moving the estimate.
    """
    logs = sorted(math.log(old / new) for old, new in zip(before, after, strict=True))
    cut = round(_TRIMMED * len(logs))
    kept = logs[cut : len(logs) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = math.sqrt(
        statistics.variance(winsorised) * (len(logs) - 1) / len(kept) / (len(kept) - 1)
    )
    centre, margin = statistics.fmean(kept), t_critical(alpha, len(kept) - 1) * error
    return Speedup(math.exp(centre), math.exp(centre - margin), math.exp(centre + margin))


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
