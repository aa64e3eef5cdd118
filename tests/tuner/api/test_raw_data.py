"""From text or images to a bundle, for a model that is ONNX already."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import routetune
from routetune.configs import encoding
from routetune.configs.flags import command_line
from routetune.configs.settings import make_settings
from routetune.evaluators.checkpoints import contents
from routetune.session.resolving import resolved_for_now
from support import raw_data

TEXTS = ["the cat", "a dog ran", "the cat sat on the mat", "cat", "the dog sat"]
ONE_ROUTE = {"device": "cpu", "max_trials": 1, "jobs": 1}


def resolved(model, **options):
    with resolved_for_now(make_settings(None, {"model": model, **options})) as settings:
        return settings


def test_a_bundle_tuned_on_sentences_embeds_them(tmp_path):
    model = raw_data.text_model(tmp_path / "model")
    Path("sentences.txt").write_text("\n".join(TEXTS))
    options = {"inputs": "sentences.txt", "dim": "batch=2 sequence=3,5,8", "score": "cosine"}
    result = routetune.sweep(model.parent, workdir="old", **options, **ONE_ROUTE)
    assert "5 texts were prepared in batches of 2" in " ".join(result.to_json()["notes"])
    assert result.summary.facts["Samples"] == "5 texts"
    assert "samples were read" not in " ".join(result.notes)
    assert result.summary.advice[-1].options == {"--format": "bundle", "-o": "model.bundle"}
    Path("sentences.txt").unlink()
    Path("old").rename("moved")
    assert routetune.resume(workdir="moved").winner.id == result.winner.id
    routetune.export(output="model.bundle", format="bundle", workdir="moved")

    too_long = "the cat sat on the mat the dog ran"
    with routetune.load("model.bundle") as engine:
        expected = [raw_data.embedding(text) for text in TEXTS]
        np.testing.assert_allclose(engine.embed(TEXTS), expected, atol=1e-6)
        np.testing.assert_allclose(engine.embed("a"), raw_data.embedding("a"), atol=1e-6)
        assert engine.embed([]).shape == (0, 6)
        with pytest.raises(routetune.InputError, match="index 0 has 11 tokens, .* takes 8"):
            engine.embed([too_long])
    with routetune.load("model.bundle", allow=["shapes"]) as engine:
        np.testing.assert_allclose(engine.embed(too_long), raw_data.embedding(too_long), atol=1e-6)


def test_photos_are_scored_by_their_folders(tmp_path):
    model = raw_data.image_model(tmp_path / "model")
    for folder, colour in (("red", "red"), ("blue", "blue"), ("green", "green"), ("green", "red")):
        raw_data.photo(Path("photos", folder, f"{colour}.jpg"), colour)
    result = routetune.sweep(model, inputs="photos", score="accuracy", **ONE_ROUTE)
    assert result.to_json()["reference_score"] == 0.75


def test_the_command_to_repeat_names_what_the_user_gave(tmp_path):
    model = raw_data.text_model(tmp_path / "model").rename(tmp_path / "bare.onnx")
    Path("sentences.txt").write_text("\n".join(TEXTS))
    settings = resolved(model, inputs="sentences.txt", processor="model", dim="batch=2")
    stored = encoding.decode(encoding.encode(settings), type(settings))
    assert shlex.split(command_line(stored))[2:] == [
        str(model),
        "--dim=batch=2",
        f"--inputs={tmp_path}/sentences.txt",
        f"--processor={tmp_path}/model",
    ]


BERT = {"config.json": {"model_type": "bert"}, "model.safetensors": ""}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (BERT, r"is a checkpoint, .* pip install '\.\[torch\]'"),
        ({"README.md": ""}, "holds no model"),
        ({"config.json": {}, "pytorch_model.bin": ""}, "as a pickle"),
        ({"model.safetensors": ""}, "no config.json that names the model"),
        (BERT | {"modules.json": [{"type": "custom.Pooling"}]}, "needs code of its own"),
        (
            BERT
            | {"modules.json": [{"type": "sentence_transformers.models.Dense", "path": "2_Dense"}]}
            | {"2_Dense/config.json": {"activation_function": "custom.Activation"}},
            "needs code of its own",
        ),
    ],
)
def test_a_folder_that_cannot_be_exported_says_why(tmp_path, monkeypatch, files, message):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(contents, "can_export", lambda *library: False)
    for name, content in files.items():
        raw_data.write_json(tmp_path / "saved" / name, content)
    with pytest.raises(routetune.InputError, match=message):
        resolved("saved")


def test_an_export_is_named_by_the_checkpoints_content(tmp_path):
    def key(folder, **files):
        for name, content in (BERT | files).items():
            raw_data.write_json(tmp_path / folder / name, content)
        return contents.Checkpoint.at(tmp_path / folder).key()

    assert key("one") == key("copy", **{"README.md": "", "checkpoint-9/config.json": ""})
    assert key("one") != key("retrained", **{"model.safetensors": "other"})
    assert key("one") != key("pooled", **{"1_Pooling/config.json": ""})
