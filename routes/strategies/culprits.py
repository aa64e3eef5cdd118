"""Which changes break a build, from builds that each made many of them.

A build fails if it makes any culprit's change, so one that passes clears all of its own. The blame
for the failures is shared out among the rest by belief propagation.
"""

import numpy as np
from numpy.typing import NDArray

from routetune.routes.effects import Floats

_CULPRITS_EXPECTED = 2
_FAILS_ANYWAY = 0.005
_ROUNDS = 12


def chance_of_fault(made: Floats, failed: NDArray[np.bool_]) -> Floats:
    """For each change, the chance that it is a culprit. `made` has a row for each build."""
    suspect = ~made[~failed].any(axis=0)
    in_failure = made[failed] * suspect
    changes = made.shape[1]
    prior = _CULPRITS_EXPECTED / changes
    evidence = np.zeros_like(in_failure)  # From each failure, on each change, as log odds.
    chance: Floats = prior * suspect
    for _ in range(_ROUNDS):
        log_odds = np.log(prior / (1 - prior)) + evidence.sum(axis=0)
        chance = suspect / (1 + np.exp(-log_odds))
        log_innocent = -np.logaddexp(0, log_odds - evidence) * in_failure
        others_innocent = np.exp(log_innocent.sum(axis=1, keepdims=True) - log_innocent)
        news = -np.log(1 - (1 - _FAILS_ANYWAY) * others_innocent) * in_failure
        evidence = (evidence + news) / 2
        prior = (_CULPRITS_EXPECTED + chance.sum()) / (2 * changes)
    return chance
