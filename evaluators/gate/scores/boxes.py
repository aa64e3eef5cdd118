"""Boxes as left, top, right and bottom: their overlap, their suppression, and COCO's precision."""

import math

import numpy as np

from routetune.evaluators.model.tensors import Array

MOST_DETECTIONS = 100
_SUPPRESSED_ABOVE = 0.7  # As Ultralytics validates its detectors.
_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
MISS, HIT, IN_CROWD = 0, 1, 2


def from_centres(boxes: Array) -> Array:
    """Corners, from each box's centre, width and height."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def overlaps(boxes: Array, others: Array, is_crowd: Array | bool = False) -> Array:
    """Each pair's intersection over union. Against a crowd, it is over the box's own area."""
    low = np.maximum(boxes[:, None, :2], others[None, :, :2])
    high = np.minimum(boxes[:, None, 2:4], others[None, :, 2:4])
    shared = np.maximum(high - low, 0).prod(axis=2)
    own, other = ((each[:, 2:4] - each[:, :2]).prod(axis=1) for each in (boxes, others))
    whole = np.where(is_crowd, own[:, None], own[:, None] + other - shared)
    return np.asarray(np.divide(shared, whole, out=np.zeros_like(shared), where=whole > 0))


def suppressed(detections: Array) -> Array:
    """Non-maximum suppression within each class, of rows that come best first."""
    kept: list[Array] = []
    while len(detections) and len(kept) < MOST_DETECTIONS:
        best, rest = detections[:1], detections[1:]
        kept.append(best[0])
        repeats = (overlaps(best, rest)[0] > _SUPPRESSED_ABOVE) & (rest[:, 5] == best[0, 5])
        detections = rest[~repeats]
    return np.array(kept).reshape(-1, 6)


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


def mean_average_precision(classes: Array, scores: Array, outcomes: Array, objects: Array) -> float:
    """COCO's AP at 0.50 to 0.95, from every detection and the class of every object."""
    precisions = []
    for category, count in zip(*np.unique(objects, return_counts=True), strict=True):
        own = np.flatnonzero(classes == category)
        for column in outcomes[own[np.argsort(-scores[own], kind="stable")]].T:
            hits = np.cumsum(column[column != IN_CROWD] == HIT)
            precision = np.append(hits / np.arange(1, len(hits) + 1), 0)
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            precisions.append(envelope[np.searchsorted(hits / count, _RECALLS)].mean())
    return float(np.mean(precisions)) if precisions else math.nan
