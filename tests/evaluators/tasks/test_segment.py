"""A class for each pixel, at each image's own size."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import jaccard_score

import routetune
from routetune.evaluators import tasks
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.tasks.segment.maps import class_map
from support import models, vision
from support.heads import planned
from support.scoring import scored
from support.vision import picture


@pytest.mark.parametrize("size", [(7, 9), (50, 31), (3, 4), (1, 200), (7, 40)])
def test_the_map_is_that_of_all_the_logits_resized(size):
    logits = ndimage.uniform_filter(models.normal(300, 7, 9), (1, 4, 4))
    factors = (1, size[0] / 7, size[1] / 9)
    resized = ndimage.zoom(logits, factors, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_array_equal(class_map(logits, *size), resized.argmax(0))


def test_a_segmenter_goes_from_photos_to_a_bundle():
    photos = vision.photos(Path("photos"))
    routetune.sweep(vision.segmenter(Path("model")), inputs=photos, max_trials=1)
    halves = picture(("green", (0, 0, 150, 90)), ("blue", (150, 0, 300, 90)), size=(300, 90))
    with routetune.load(routetune.export(output="m.bundle", format="bundle")) as engine:
        assert (engine.task, engine.labels) == ("segment", ["red", "green", "blue"])
        assert engine.manifest["score"]["name"] == "miou"
        wide, dot = engine.segment([halves, picture(("blue", (0, 0, 1, 1)), size=(1, 1))])
    np.testing.assert_array_equal(wide, np.tile(np.repeat([1, 2], 150), (90, 1)))
    assert dot.tolist() == [[2]]


def test_the_gate_refuses_an_engine_that_loses_a_class():
    sweep = planned(vision.segmenter(Path("model")), vision.photos(Path("photos"))).prepared()
    assert sweep.reason(lambda _, out: {"logits": out["logits"] * np.float32(1.01)}) is None
    no_blue = np.float32([1, 1, 0])[:, None, None]
    assert "miou" in sweep.reason(lambda _, out: {"logits": out["logits"] * no_blue})


def test_a_model_that_was_swept_before_there_was_such_a_task_stays_as_it_was(tmp_path):
    sweep = planned(vision.segmenter(Path("model")), vision.photos(Path("photos")))
    replace(Processor.load(sweep.settings.processor_folder), head=None).save(tmp_path)
    assert tasks.recognise(sweep.workload.info, tmp_path) == "tensors"


def test_against_labels_it_is_the_usual_figure():
    labels = np.random.default_rng(0).integers(3, size=(6, 8, 8))
    right = 3 * np.eye(3, dtype=np.float32)[labels].transpose(0, 3, 1, 2)
    good, worse = (right + n * models.normal(6, 3, 8, 8, seed=n) for n in (1, 2))
    labels[:, 0] = 255
    result = scored("miou", {"logits": good}, {"logits": worse}, 2, labels=labels)
    expected = jaccard_score(labels[:, 1:].ravel(), worse.argmax(1)[:, 1:].ravel(), average="macro")
    assert result.value == pytest.approx(expected)


def test_without_labels_a_lost_speck_costs_little():
    classes = np.zeros((4, 100, 100), int)
    for n in range(4):
        classes[n, 25 * n : 25 * n + 25] = 1
    classes[0, 50, 50] = 2
    logits = np.eye(3, dtype=np.float32)[classes].transpose(0, 3, 1, 2)
    lost = logits * np.float32([1, 1, 0])[:, None, None]
    assert 0.99 < scored("miou", {"logits": logits}, {"logits": lost}, 2).value < 1
