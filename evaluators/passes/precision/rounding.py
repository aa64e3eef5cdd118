"""Rounds a convolution's weights so that their errors cancel in its output.

Neighbouring pixels and channels rise and fall together. The weights are rounded one input at a
time, and those still to come make up for the error so far, as in GPTQ (Frantar et al., 2023).
"""

import numpy as np

from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.precision import integers

# This share of the mean variance is added to each input's, so that no weight has to move far.
_DAMPING = 0.01
# The inputs of one block get the error of all earlier blocks in one product.
_BLOCK = 64


def compensated(steps: Array, covariance: Array) -> Array:
    """Whole numbers near `steps`, a filter's weights in steps of its scale, that cannot overflow.

    `covariance` is that of the inputs under the filter, in the order of its weights.
    """
    variances = covariance.diagonal()
    if not np.isfinite(covariance).all() or variances.max() <= 0:
        return np.asarray(np.rint(steps))
    order = np.argsort(-variances, kind="stable")  # The largest have the most to make up for them.
    shares = _shares(covariance[np.ix_(order, order)])
    wanted = steps.reshape(len(steps), -1).T[order].astype(np.float32)
    errors = np.zeros_like(wanted)
    places = integers.places(steps)[order] + 1
    # In the order in which the kernels read them, with a row of zeros at each end.
    stored = np.zeros((len(wanted) + 2, len(steps)), np.float32)
    for start in range(0, len(wanted), _BLOCK):
        block = slice(start, start + _BLOCK)
        targets = wanted[block] + shares[block, :start] @ errors[:start]
        for index, target in enumerate(targets, start):
            nearest = np.rint(target + shares[index, start:index] @ errors[start:index])
            place = places[index]
            stored[place] = integers.held_between(nearest, stored[place - 1], stored[place + 1])
            errors[index] = wanted[index] - stored[place]
    return np.asarray(stored[integers.places(steps) + 1].T.reshape(steps.shape))


def _shares(covariance: Array) -> Array:
    """Row n says how much of each earlier input's error the weights on input n take on."""
    damping = _DAMPING * covariance.diagonal().mean() * np.eye(len(covariance))
    factor = np.linalg.cholesky((covariance + damping)[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((factor / factor.diagonal()).T, np.float32)
