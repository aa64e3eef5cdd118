"""Mean average precision gives what pycocotools gives, for each kind of detector's outputs."""

import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores import stored
from support import models
from support.scoring import engine, judged, passing_through, scored

IMAGES, OBJECTS, FOUND = 8, 5, 12
IDS = np.array([3, 7, 20])
WIDTH, HEIGHT = 200, 100
random = np.random.default_rng(0)
TRUE = np.dstack(
    [random.uniform(0, 60, (IMAGES, OBJECTS, 2)), random.uniform(20, 40, (IMAGES, OBJECTS, 2))]
)
TRUE_CLASSES = random.integers(3, size=(IMAGES, OBJECTS))
PICKED = np.arange(FOUND) % OBJECTS
CLASSES = TRUE_CLASSES[:, PICKED]
SCORES = np.float32(random.uniform(0.3, 0.99, (IMAGES, FOUND)))
PIXELS = {"image": np.float32(random.random((IMAGES, 3, 32, 32)))}


def near_the_objects(spread, seed):
    """Left, top, width and height."""
    return np.float32(
        TRUE[:, PICKED] + np.random.default_rng(seed).normal(0, spread, (IMAGES, FOUND, 4))
    )


def corners(boxes):
    return np.dstack([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]])


def centres(boxes):
    return np.dstack([boxes[..., :2] + boxes[..., 2:] / 2, boxes[..., 2:]])


@pytest.fixture
def annotations():
    objects = [
        {
            "id": 1 + image * OBJECTS + n,
            "image_id": image,
            "category_id": int(IDS[TRUE_CLASSES[image, n]]),
            "bbox": TRUE[image, n].tolist(),
            "area": 900,
            "iscrowd": int(n == 0 and image % 2 == 0),
        }
        for image in range(IMAGES)
        for n in range(OBJECTS)
    ]
    images = [{"id": image, "width": WIDTH, "height": HEIGHT} for image in range(IMAGES)]
    categories = [{"id": int(each)} for each in IDS]
    document = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    Path("coco.json").write_text(json.dumps(document))
    return "coco.json"


def by_pycocotools(annotations, boxes, kept=FOUND):
    truth = COCO(annotations)
    results = [
        {
            "image_id": image,
            "category_id": int(IDS[CLASSES[image, n]]),
            "bbox": boxes[image, n].tolist(),
            "score": float(SCORES[image, n]),
        }
        for image in range(IMAGES)
        for n in range(kept)
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


def as_three_outputs(boxes):
    return {"boxes": corners(boxes), "scores": SCORES, "labels": IDS[CLASSES]}


def as_letterboxed_rows(boxes):
    in_frame = corners(boxes) * 32 / WIDTH + [0, 8, 0, 8]
    return {"y": np.float32(np.dstack([in_frame, SCORES, CLASSES]))}


def as_set_of_logits(boxes):
    logits = np.where(np.eye(3)[CLASSES], np.log(SCORES / (1 - SCORES))[..., None], -20)
    fractions = centres(boxes) / [WIDTH, HEIGHT, WIDTH, HEIGHT]
    return {"logits": np.float32(logits), "pred_boxes": np.float32(fractions)}


@pytest.mark.parametrize("form", [as_three_outputs, as_letterboxed_rows, as_set_of_logits])
def test_against_pycocotools(annotations, form):
    good, worse = near_the_objects(1.5, 1), near_the_objects(3, 2)
    result = scored("map", form(good), form(worse), 3, PIXELS, annotations)
    assert result.reference == pytest.approx(by_pycocotools(annotations, good))
    assert result.value == pytest.approx(by_pycocotools(annotations, worse))
    assert 0.1 < result.value < result.reference < 0.9


def test_raw_candidates_are_suppressed_first(annotations):
    boxes = near_the_objects(1.5, 1)
    rows = np.dstack([centres(boxes), np.eye(3)[CLASSES] * SCORES[..., None]])[:, :OBJECTS]
    repeats = rows * [1, 1, 1, 1, 0.9, 0.9, 0.9]
    raw = np.float32(np.hstack([rows, *[repeats] * 19]).transpose(0, 2, 1))
    made = passing_through({"y": raw}, 4, PIXELS, score="map", labels=annotations)
    assert stored.reference_score(made) == pytest.approx(
        by_pycocotools(annotations, boxes, OBJECTS)
    )


def test_another_number_of_boxes_is_scored_and_not_refused(tmp_path):
    model = models.build(
        "(float[1,12,6] x) => (float[found,6] y)",
        "rows = Squeeze(x, zero) s = Gather<axis=1>(rows, four) k = Greater(s, cut) "
        "y = Compress<axis=0>(rows, k)",
        zero=[0],
        four=4,
        cut=0.4,
    )
    np.save("x.npy", as_letterboxed_rows(near_the_objects(1, 1))["y"][:1])
    made = models.workload(models.save(model, tmp_path / "m.onnx"), inputs="x.npy", score="map")
    reason, accuracy = judged(
        made, lambda inputs, _: {"y": models.run(model, inputs)["y"][:2]}, "map"
    )
    assert 0 < accuracy.score.value < accuracy.score.reference == 1
    assert "worse than" in reason


def test_a_score_that_an_earlier_version_stored_still_reads_its_outputs():
    outputs = as_set_of_logits(near_the_objects(1.5, 1))
    made = passing_through(outputs, 4, PIXELS, score="map")
    document = json.loads((made.folder / stored.BASELINE).read_text())
    detector = {"boxes": "pred_boxes", "scores": "logits", "activation": "sigmoid"}
    document["score"] = {
        "type": "MeanAveragePrecision",
        "detector": detector | {"has_centres": True, "is_fractional": True},
        "framing": "same",
        "numbers_categories": False,
    }
    (made.folder / stored.BASELINE).write_text(json.dumps(document))
    assert judged(made, engine(made, outputs), "map")[1].score.value == 1


def test_outputs_that_are_no_detections():
    with pytest.raises(ModelError, match="cannot tell the boxes"):
        passing_through({"a": SCORES, "b": SCORES}, score="map")
