"""Losses between two sets of scores, one row for each choice among classes."""

import numpy as np

from routetune.evaluators.model.tensors import Array

# Tokens whose logits are this close are within 1% in probability: the reference itself is in doubt.
_TIED_LOGITS = 0.01
_PIECE = 1 << 20


def loss(name: str, actual: Array, reference: Array, top_k: int, axis: int | None) -> float:
    """The mean over rows. By default the classes lie along the last axis that is longer than 1."""
    if _holds_decisions(reference.shape, axis):
        return _decision_loss(name, actual, reference)
    if axis is None:
        axis = max(index for index, size in enumerate(reference.shape) if size > 1)
    top_k = top_k if name == "topk" else 1
    if axis >= reference.ndim or reference.shape[axis] <= top_k:
        return float("inf")  # Any answer would pass.
    actual, reference = (
        np.moveaxis(each, axis, -1).reshape(-1, reference.shape[axis])
        for each in (actual, reference)
    )
    sums_to_one = name == "kl" and are_probabilities(reference)
    total, step = 0.0, max(1, _PIECE // reference.shape[1])
    for start in range(0, len(reference), step):
        a, r = (each[start : start + step].astype(np.float64) for each in (actual, reference))
        rows = _divergence(a, r, sums_to_one) if name == "kl" else _misses(name, a, r, top_k)
        total += float(rows.sum())
    return total / len(reference)


def _holds_decisions(shape: tuple[int, ...], axis: int | None) -> bool:
    """Whether each value is a yes or no of its own, as in [N, 1] or a mask of [N, 1, H, W]."""
    if axis is not None:
        return axis < len(shape) and shape[axis] == 1
    if len(shape) == 1:
        return shape == (1,)
    is_mask = len(shape) == 4 and shape[1] == 1 and min(shape[2:]) > 1
    return is_mask or all(size == 1 for size in shape[1:])


def _decision_loss(name: str, actual: Array, reference: Array) -> float:
    """Each value chooses between two classes: as a probability, or else as a logit."""
    are_chances = all(each.min() >= -0.01 and each.max() <= 1.01 for each in (actual, reference))

    def two_classes(values: Array) -> Array:
        yes = values.reshape(-1)
        if are_chances:
            yes = yes.clip(0, 1)
        return np.stack([1 - yes if are_chances else np.zeros_like(yes), yes], axis=1)

    return loss(name, two_classes(actual), two_classes(reference), top_k=1, axis=1)


def _misses(name: str, actual: Array, reference: Array, top_k: int) -> Array:
    """A tie in the reference counts for the engine, and one in the engine counts against it."""
    tie = _TIED_LOGITS if name == "greedy" else 0
    right = reference >= reference.max(-1, keepdims=True) - tie
    best_right = np.where(right, actual, -np.inf).max(-1, keepdims=True)
    rivals: Array = (~right & ~(actual < best_right)).sum(-1)
    return rivals >= top_k


def are_probabilities(rows: Array) -> bool:
    """Whether the values along the last axis are chances that sum to 1."""
    return bool(rows.min() >= 0 and np.allclose(rows.sum(-1, np.float64), 1, atol=1e-2))


def _divergence(actual: Array, reference: Array, sums_to_one: bool) -> Array:
    if sums_to_one:
        # The floor keeps a probability that underflowed from counting as infinitely wrong.
        actual, reference = (np.log(np.maximum(each, 1e-30)) for each in (actual, reference))
    actual, reference = _log_softmax(actual), _log_softmax(reference)
    chances = np.exp(reference)  # A masked class has none, whichever constant masks it.
    terms = np.where(chances == 0, 0, chances * (reference - actual))
    rows: Array = np.maximum(terms.sum(-1), 0)
    return rows


def _log_softmax(rows: Array) -> Array:
    shifted = rows - rows.max(-1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return result
