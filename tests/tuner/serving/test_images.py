"""Uploaded images, as curl sends them."""

import io
import socket
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import routetune
from support import models, raw_data, vision
from support.serving import bundled, served

pytestmark = pytest.mark.slow
PICTURE = vision.picture(("red", (16, 0, 32, 16)), ("blue", (64, 32, 128, 64)))


def image_embedder(folder):
    raw_data.image_model(folder)
    model = models.build(
        "(float[batch,3,8,8] pixel_values) => (float[batch,3] image_embeds)",
        "image_embeds = ReduceMean<axes=[2,3], keepdims=0>(pixel_values)",
    )
    return models.save(model, folder / "model.onnx")


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    builders = {
        "classify": raw_data.image_model,
        "detect": vision.yolo,
        "segment": vision.segmenter,
        "embed": image_embedder,
    }
    photos = vision.photos(tmp_path_factory.mktemp("photos"))
    with ExitStack() as stack:
        yield {
            call: stack.enter_context(
                routetune.load(bundled(build(tmp_path_factory.mktemp(call)), call, inputs=photos))
            )
            for call, build in builders.items()
        }


@pytest.fixture(scope="module")
def server(engines, embedder):
    for engine in engines.values():
        engine.warm_up()
    with served({**engines, "words": embedder}, pixels=128 * 64) as client:
        yield client


def png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def upload(server, call, content=None, **fields):
    files = {"image": ("../a.png", content or png(PICTURE))}
    return server.http.post(f"/images/{call}", files=files, data=fields)


def test_each_answer_is_the_bundles_own(server, engines):
    classes = upload(server, "classify", top_k=2).json()
    assert classes == engines["classify"].classify(PICTURE, top_k=2)
    assert [each["label"] for each in classes] == ["blue", "red"]
    found = upload(server, "detect").json()
    assert found and found == engines["detect"].detect(PICTURE)
    assert upload(server, "detect", threshold=1).json() == []
    assert upload(server, "embed").json() == engines["embed"].embed(PICTURE).tolist()
    drawn = Image.open(io.BytesIO(upload(server, "segment").content))
    np.testing.assert_array_equal(drawn, engines["segment"].segment(PICTURE))
    assert server.http.get("/labels?model=segment").json()[drawn.getpixel((100, 50))] == "blue"


def test_too_many_pixels_are_refused_from_the_header(server):
    response = upload(server, "detect", png(vision.picture(size=(129, 64)))[:60])
    assert response.status_code == 413
    assert "--max-pixels" in response.json()["detail"]


@pytest.mark.parametrize(
    ("call", "fields", "cause"),
    [
        ("classify", {"content": b"no image"}, "'image' cannot be read as an image"),
        ("classify", {"content": png(PICTURE)[:60]}, "cannot be read as an image"),
        ("classify", {"threshold": 0.1}, "'threshold' is not supported"),
        ("detect", {"threshold": "high"}, "'threshold' is wrong"),
        ("detect", {"threshold": [0.1, 0.2]}, "'threshold' is given twice"),
        ("embed?model=words", {}, "has `embed`, for images"),
    ],
)
def test_a_wrong_upload_is_refused(server, call, fields, cause):
    response = upload(server, call, **fields)
    assert response.status_code == 400
    assert cause in response.json()["detail"]


def test_no_path_is_opened_and_no_url_is_fetched(server):
    path = Path("a.png").absolute()
    PICTURE.save(path)
    with socket.create_server(("127.0.0.1", 0)) as own:
        for text in (str(path), f"http://127.0.0.1:{own.getsockname()[1]}/a.png"):
            refusals = [
                server.http.post("/images/classify", files={"image": (None, text)}),
                upload(server, "classify", text.encode()),
                server.post("/predict?model=classify", inputs=text),
                server.post("/embed?model=embed", inputs=text),
                server.post("/v1/embeddings", model="embed", input=text),
            ]
            assert [each.status_code for each in refusals] == [400] * 5
        own.setblocking(False)
        with pytest.raises(BlockingIOError):
            own.accept()
