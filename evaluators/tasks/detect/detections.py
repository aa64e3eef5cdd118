"""Reads one image's detections from a detector's outputs, for its users and for the gate alike."""

import numpy as np

from routetune.evaluators.data.raw.image_steps import Detector
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.classify.logits import sigmoid, softmax

USUAL_THRESHOLD = 0.5
# For each detection that may be kept. It covers all 8,400 or 25,200 of a YOLO's at 640 pixels.
_CANDIDATES_EACH = 30


def detections(detector: Detector, outputs: Tensors, threshold: float) -> Array:
    """Those above the threshold, best first, each as left, top, right, bottom, score and class.

    The outputs are one image's, without a batch's axis. Boxes stay in the detector's own units.
    """
    found = candidates(detector, outputs, threshold)
    return _suppressed(found, detector) if detector.has_repeats else found[: detector.most]


def candidates(detector: Detector, outputs: Tensors, threshold: float) -> Array:
    """The same, before any is suppressed."""
    rows = table(detector, outputs)
    places, classes, scores = _above(detector, rows[:, 4:], threshold)
    best = np.argsort(-scores, kind="stable")[: _CANDIDATES_EACH * detector.most]
    boxes = rows[places[best], :4].astype(np.float64)
    if detector.has_centres:
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    return np.column_stack([boxes, scores[best], classes[best]])


def table(detector: Detector, outputs: Tensors) -> Array:
    """One image's outputs side by side, with a row for each candidate."""
    parts = [outputs[name] for name in (detector.boxes, detector.scores, detector.classes) if name]
    rows = parts[0].T if detector.is_transposed else np.column_stack(parts)
    return rows[: int(outputs[detector.count].item())] if detector.count else rows


def of_image(detector: Detector, outputs: Tensors, row: int) -> Tensors:
    """One image's part of a batch's outputs. Those of a lone image may lack the batch's axis."""
    is_batched = outputs[detector.boxes].ndim == 3
    return {name: outputs[name][row] if is_batched else outputs[name] for name in detector.outputs}


def overlaps(boxes: Array, others: Array, is_crowd: Array | bool = False) -> Array:
    """Each pair's intersection over union. Against a crowd, it is over the box's own area."""
    low = np.maximum(boxes[:, None, :2], others[None, :, :2])
    high = np.minimum(boxes[:, None, 2:4], others[None, :, 2:4])
    shared = np.maximum(high - low, 0).prod(axis=2)
    own, other = ((each[:, 2:4] - each[:, :2]).prod(axis=1) for each in (boxes, others))
    whole = np.where(is_crowd, own[:, None], own[:, None] + other - shared)
    return np.asarray(np.divide(shared, whole, out=np.zeros_like(shared), where=whole > 0))


def _above(detector: Detector, rest: Array, threshold: float) -> tuple[Array, Array, Array]:
    """The row, the class and the score of each that is above the threshold."""
    if detector.columns == "score and class":
        places = np.flatnonzero(rest[:, 0] > threshold)
        return places, rest[places, 1], rest[places, 0]
    scores = _class_scores(detector, rest)
    if detector.one_class_each or detector.activation == "softmax":
        places = np.flatnonzero(scores.max(axis=1) > threshold)
        classes = scores[places].argmax(axis=1)
    else:
        places, classes = np.nonzero(scores > threshold)
    return places, classes, scores[places, classes]


def _class_scores(detector: Detector, rest: Array) -> Array:
    if not detector.activation:
        return rest[:, :1] * rest[:, 1:] if detector.columns == "objectness" else rest
    return sigmoid(rest) if detector.activation == "sigmoid" else softmax(rest)[:, :-1]


def _suppressed(found: Array, detector: Detector) -> Array:
    """Non-maximum suppression within each class, of rows that come best first."""
    kept: list[Array] = []
    while len(found) and len(kept) < detector.most:
        best, rest = found[:1], found[1:]
        kept.append(best[0])
        repeats = (overlaps(best, rest)[0] > detector.suppresses_above) & (rest[:, 5] == best[0, 5])
        found = rest[~repeats]
    return np.array(kept).reshape(-1, 6)
