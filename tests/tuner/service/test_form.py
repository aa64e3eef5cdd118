"""The page's form, in Chromium, against a real server."""

import re
from pathlib import Path

import numpy as np
import pytest

import routetune
from support import models, parts, raw_data
from support.page import (
    assert_in_page_words,
    choose,
    choose_folder,
    expect,
    fill,
    refusal,
    size,
    started,
)

pytestmark = pytest.mark.slow


def open_axes():
    model = models.build(
        "(float[?,3,?,?] x, float[1,n] t, int64[2] to) => (float[?,3,?,?] y, float[?,?] z)",
        "y = Relu(x) z = Reshape(t, to)",
    )
    x, t, _ = (each.type.tensor_type.shape.dim for each in model.graph.input)
    x[0].dim_param, x[2].dim_param, x[3].dim_param, t[1].dim_param = "?", "?", "-1", "seq-len"
    return model


def test_each_open_size_has_its_own_field_and_is_refused_there(page, served):
    choose(page, open_axes())
    labels = ["x, axis 0", "x, axis 2", "x, axis 3", "seq-len", "to, value 0", "to, value 1"]
    expect(page.locator("#inputs label")).to_have_text(labels)
    for label, text in zip(labels[1:], ["999999999", "999999999", "128", "-1", "7"], strict=True):
        size(page, label).fill(text)
    assert "x3x999999999x999999999, which is too large" in refusal(page)
    expect(size(page, "x, axis 2")).to_be_focused()

    size(page, "x, axis 2").fill("32")
    size(page, "x, axis 3").fill("16")
    assert refusal(page).startswith("“Dimensions”: The model does not run on generated")
    expect(page.locator("#inputs #form-error")).to_be_visible()
    fill(page, routes="fusoin")
    assert_in_page_words(refusal(page))

    fill(page, routes="fusion=all")
    size(page, "to, value 1").fill("8")
    first = served.http.get(f"/v1/sweeps/{started(page)}").json()
    assert first["shapes"]["opt"] == {"x": [1, 3, 32, 16], "t": [1, 128], "to": [2]}
    assert first["profiles"][0]["values"] == {"to": [[-1, 8]] * 3}

    page.click("#again")
    for label, text in zip(labels, ["", "32", "16", "128", "-1", "8"], strict=True):
        expect(size(page, label)).to_have_value(text)
    expect(page.locator("summary", has_text="What to try")).to_contain_text("Routes: fusion=all")
    np.savez("in.npz", x=models.normal(2, 3, 6, 5), t=models.normal(1, 128), to=[-1, 8])
    page.set_input_files("[name=inputs]", "in.npz")
    size(page, "x, axis 2").fill("4,6,9")
    size(page, "x, axis 3").fill("")
    shapes = served.http.get(f"/v1/sweeps/{started(page)}").json()["shapes"]
    assert [shapes[at]["x"] for at in ("min", "max")] == [[2, 3, 4, 5], [2, 3, 9, 5]]


def test_advice_to_widen_the_gate_is_a_link_to_the_form(page, served, mlp):
    sample = {"x": models.normal(4, 32)}
    np.savez("in.npz", **sample)
    np.savez("out.npz", y=1.03 * models.run(models.mlp(), sample)["y"])
    options = {"inputs": "in.npz", "reference": "out.npz", "workdir": served.folder}
    result = routetune.sweep(mlp, "fusion=all", **options)
    (advice,) = (each for each in result.summary.advice if each.verb == "select")
    page.goto(f"{served.url}/#{result.id}")
    page.locator("#links a").wait_for()
    assert_in_page_words(page.inner_text("#sweep"), served.folder)
    page.click("#links a")
    expect(page.locator("[name=threshold]")).to_have_value(advice.options["--threshold"])


def test_texts_with_the_models_folder_end_in_a_bundle_that_takes_texts(page, served):
    model = raw_data.text_model(Path("encoder"))
    Path("encoder/model.safetensors").write_text("large, and not needed")
    Path("texts").mkdir()
    Path("texts/some.txt").write_text("the cat sat\na dog ran on the mat\n")
    Path("texts/README.md").write_text("These are texts.")
    page.set_input_files("#model", model)
    choose_folder(page, "inputs", "texts")
    assert refusal(page).startswith("“Processor files”: Raw data need")
    expect(page.locator("[name=processor]")).to_be_focused()
    choose_folder(page, "processor", "encoder")
    fill(page, routes="fusion=all")
    started(page)

    expect(page.locator("#bundle")).to_have_class("main")
    assert "README.md" in page.inner_text("#sweep")
    assert_in_page_words(page.inner_text("#sweep"), served.folder, "uploads/")
    assert not list(served.folder.rglob("*.safetensors"))
    with page.expect_download() as report:
        page.click("#report")
    text = report.value.path().read_text()
    assert str(served.folder) not in text
    (command,) = re.findall(r"<pre>(tune (?!sweep).*)</pre>", text)
    assert command.endswith(f"--format bundle -o model.bundle --server {served.url}")
    with page.expect_download() as bundle:
        page.click("#bundle")
    with routetune.load(bundle.value.path()) as engine:
        expected = raw_data.embedding("the cat sat")
        np.testing.assert_allclose(engine.embed("the cat sat"), expected, 1e-4)

    page.click("#again")
    expect(page.locator(".reused")).to_have_count(3)
    assert served.http.get(f"/v1/sweeps/{started(page)}").json()["inputs"] == "given"


def test_photos_in_class_folders_and_clips_for_a_model_in_parts(page, served):
    page.set_input_files("#model", raw_data.image_model(Path("colours")))
    for number, colour in enumerate([*raw_data.COLOURS] * 4):
        raw_data.photo(Path("photos", colour, f"{number}.png"), colour)
    choose_folder(page, "inputs", "photos")
    page.set_input_files("[name=processor]", list(Path("colours").glob("*.json")))
    fill(page, score="accuracy")
    document = served.http.get(f"/v1/sweeps/{started(page)}").json()
    assert document["shapes"]["opt"] == {"pixel_values": [8, 3, 8, 8]}
    page.click("#cancel")

    page.click("text=New sweep")
    whisper = parts.whisper_model(Path("whisper"))
    page.set_input_files("#model", list(whisper.glob("*.onnx")))
    page.set_input_files("[name=inputs]", parts.clip(Path("a.wav"), parts.tones("the cat")))
    choose_folder(page, "processor", whisper)
    document = served.http.get(f"/v1/sweeps/{started(page)}").json()
    page.click("#cancel")
    page.locator("#resume").wait_for()
    served.http.post("/v1/clean")
    assert Path(document["model"], "encoder_model.onnx").is_file()
    page.click("#again")
    expect(page.locator(".reused").first).to_contain_text("encoder_model.onnx, decoder_model.onnx")
