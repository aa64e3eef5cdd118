"""Matches detections to objects, and takes their precision, as COCO does."""

import math

import numpy as np

from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.detect.detections import overlaps

_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
MISS, HIT, IN_CROWD = 0, 1, 2


def match(detections: Array, objects: Array) -> Array:
    """For each detection, best first, and each of COCO's ten overlaps: MISS, HIT or IN_CROWD."""
    is_crowd = objects[:, 5] > 0
    shares = overlaps(detections, objects, is_crowd) * (detections[:, 5, None] == objects[:, 4])
    outcomes = np.full((len(detections), len(_OVERLAPS)), MISS, np.int8)
    free = np.tile(~is_crowd, (len(_OVERLAPS), 1))
    for place in np.flatnonzero((shares >= _OVERLAPS[0]).any(axis=1)):
        enough = shares[place] >= _OVERLAPS[:, None]
        outcomes[place, (enough & is_crowd).any(axis=1)] = IN_CROWD
        hits = np.flatnonzero((enough & free).any(axis=1))
        # Of objects that it overlaps equally, COCO takes the last.
        best = len(objects) - 1 - (free * shares[place])[hits, ::-1].argmax(axis=1)
        outcomes[place, hits] = HIT
        free[hits, best] = False
    return outcomes


def match_with_rivals(detections: Array, rivals: Array, objects: Array) -> tuple[Array, Array]:
    """Let rivals hit what the detections miss. Return all that count, and their outcomes."""
    own = match(detections, objects)
    if not len(rivals):
        return detections, own
    together = match(np.vstack([detections, rivals]), objects[objects[:, 5] == 0])
    hits = together[len(detections) :] == HIT
    counted = hits.any(axis=1)
    outcomes = np.where(hits[counted], HIT, IN_CROWD).astype(own.dtype)
    return np.vstack([detections, rivals[counted]]), np.vstack([own, outcomes])


def mean_average_precision(
    classes: Array, scores: Array | None, outcomes: Array, objects: Array
) -> float:
    """COCO's AP at 0.50 to 0.95, from every detection and the class of every object.

    Without scores, false detections rank first, so that each of them costs precision.
    """
    precisions = []
    for category, count in zip(*np.unique(objects, return_counts=True), strict=True):
        own = np.flatnonzero(classes == category)
        if scores is None:
            ranked = np.sort(outcomes[own], axis=0)
        else:
            ranked = outcomes[own[np.argsort(-scores[own], kind="stable")]]
        for column in ranked.T:
            hits = np.cumsum(column[column != IN_CROWD] == HIT)
            precision = np.append(hits / np.arange(1, len(hits) + 1), 0)
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            precisions.append(envelope[np.searchsorted(hits / count, _RECALLS)].mean())
    return float(np.mean(precisions)) if precisions else math.nan
