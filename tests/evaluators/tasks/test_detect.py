"""Objects in images of any size, from the file that an exporter wrote to a loaded bundle."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

import routetune
from routetune import InputError
from routetune.evaluators.gate.scores import stored
from support import vision
from support.heads import planned
from support.vision import METADATA, picture

RED = ("red", (32, 0, 48, 16))
V5 = {key: METADATA[key] for key in ("stride", "names")}


@pytest.fixture(autouse=True)
def photos():
    return vision.photos(Path("photos"))


def prepared(model, **options):
    return planned(model, "photos", **options).prepared()


def found(detections):
    return [(each["label"], tuple(np.round(each["box"], 3))) for each in detections]


def test_a_yolo_file_goes_from_photos_to_a_bundle():
    routetune.sweep(vision.yolo(Path("yolo")), inputs="photos", max_trials=1)
    tall = ("blue", (0, 512, 128, 640))
    picture(tall, size=(512, 1024)).save(data := io.BytesIO(), "PNG")
    picture(RED).save("red.png")
    with routetune.load(routetune.export(output="m.bundle", format="bundle")) as engine:
        assert (engine.task, engine.labels) == ("detect", ["red", "green", "blue"])
        assert engine.manifest["score"]["name"] == "map"
        answers = engine.detect(["red.png", data.getvalue(), picture()] * 4)
        assert list(map(found, answers)) == [[RED], [tall], []] * 4
        (lone,) = json.loads(json.dumps(engine.detect(picture(RED))))
        assert lone["score"] == pytest.approx(240 / 255, abs=1e-4)
        assert engine.detect(picture(RED), threshold=0.95) == engine.detect([]) == []
        with pytest.raises(InputError, match="image at index 9 cannot be read"):
            engine.detect(["red.png"] * 9 + [data.getvalue()[:200]])
        with pytest.raises(InputError, match="threshold is 50"):
            engine.detect("red.png", threshold=50)


@pytest.mark.parametrize(
    ("layout", "metadata", "options", "label"),
    [
        ("v5", V5, {}, "red"),
        ("finished", METADATA | {"end2end": "True"}, {}, "red"),
        ("v8", {}, {}, "LABEL_0"),
        ("finished", {}, {"task": "detect"}, "LABEL_0"),
    ],
    ids=["YOLOv5", "end to end", "no metadata", "by its values"],
)
def test_other_layouts_give_the_same_box(layout, metadata, options, label):
    task = prepared(vision.yolo(Path("yolo"), layout, metadata, batch=1), **options).task()
    assert found(task.detect(picture(RED))) == [(label, RED[1])]


def test_a_box_ends_at_the_edge_of_the_image():
    task = prepared(vision.yolo(Path("yolo"))).task()
    image = picture(("red", (0, 0, 8, 6)), size=(64, 60))  # Two rows of padding come above it.
    assert found(task.detect(image)) == [("red", (0, 0, 8, 6))]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "pose"}, "task is 'pose'"),
        ({"names": "{0: 'red'}"}, "names 1 classes, so each box should have 5 values"),
        ({"names": "open('ran', 'w')"}, "'names' in the model's metadata cannot be read"),
    ],
)
def test_metadata_that_does_not_fit_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        planned(vision.yolo(Path("yolo"), metadata=METADATA | changes), "photos")
    assert not Path("ran").exists()


def test_detr_takes_images_of_any_proportions_side_by_side():
    task = prepared(vision.detr(Path("detr")), dim="batch=1,1,2").task()
    sizes = [(128, 64), (30, 500), (4000, 2), (1, 1), (128, 64)]
    answers = task.detect([picture(("green", (0, 0, *size)), size=size) for size in sizes])
    expected = [[("green", (w * 3 / 8, h / 4, w * 5 / 8, h * 3 / 4))] for w, h in sizes]
    assert list(map(found, answers)) == expected


def test_a_processor_that_pads_to_a_set_size_is_refused():
    with pytest.raises(InputError, match="sets pad_size"):
        planned(vision.detr(Path("detr"), pad_size={"height": 200, "width": 200}), "photos")


def rescored(change):
    return lambda _, out: {
        "output0": np.hstack([out["output0"][:, :4], np.float32(change(out["output0"][:, 4:]))])
    }


def test_the_gate_judges_what_a_user_would_keep():
    sweep = prepared(vision.yolo(Path("yolo")))
    assert sweep.reason(rescored(lambda scores: 0.7 * scores)) is None
    # Neither of these changes the order of the scores, which is all that COCO's figure sees.
    assert "map 0 is" in sweep.reason(rescored(lambda scores: 0.5 * scores))
    assert "worse than" in sweep.reason(rescored(lambda scores: 0.52 + 0.4 * scores))
    shift = np.float32([1, 0, 0, 0, 0, 0, 0])[:, None]
    assert "worse than" in sweep.reason(lambda _, out: {"output0": out["output0"] + shift})


def test_a_score_may_cross_the_threshold_if_it_was_near_it():
    faint = picture()
    faint.paste((130, 0, 0), RED[1])
    faint.save("photos/faint.png")
    sweep = prepared(vision.yolo(Path("yolo")))
    lower = rescored(lambda scores: scores - 0.02)
    assert (len(sweep.task().detect(faint)), sweep.task(lower).detect(faint)) == (1, [])
    assert sweep.reason(lower) is None


def test_another_of_the_same_candidates_may_survive():
    sweep = prepared(vision.yolo(Path("yolo")))
    repeats_lead = rescored(lambda scores: scores * np.where(np.arange(84) < 64, 0.89, 1))
    assert found(sweep.task(repeats_lead).detect(picture(RED))) == [("red", (33, 0, 49, 16))]
    assert sweep.reason(repeats_lead) is None


def test_the_order_of_detr_s_rows_does_not_count():
    sweep = prepared(vision.detr(Path("detr")))
    assert sweep.reason(lambda _, out: {name: v[:, ::-1] for name, v in out.items()}) is None
    assert sweep.reason(lambda _, out: out | {"logits": out["logits"][:, ::-1]})


def test_labels_are_in_the_pixels_of_the_photos():
    images = [{"id": n, "file_name": f"{n}.png", "width": 128, "height": 64} for n in range(6)]
    boxes = [(n, n % 3, 16 * n, 0) for n in range(6)]
    boxes += [
        (n, (n + 1) % 3, x - 16 * n, y) for n in range(6) for x in (96, 112) for y in (32, 48)
    ]
    objects = [
        {"image_id": n, "category_id": 5 + c, "bbox": [x, y, 16, 16]} for n, c, x, y in boxes
    ]
    Path("coco.json").write_text(json.dumps({"images": images, "annotations": objects}))
    sweep = prepared(vision.yolo(Path("yolo")), score="map", labels="coco.json")
    assert stored.reference_score(sweep.workload) == 1
