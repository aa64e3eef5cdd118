"""Tiny checkpoints with random weights, through the real exporter. They need the `torch` extra."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import routetune
from routetune.evaluators.checkpoints.contents import MODEL, Checkpoint
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.model.reference import Reference
from support import models, raw_data
from support.raw_data import TINY

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from routetune.evaluators.checkpoints import exporting, images, subject  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
TEXTS = ["the cat", "a dog ran", "the cat sat on the mat"]
ONE_ROUTE = {"device": "cpu", "max_trials": 1, "jobs": 1}


@pytest.fixture(autouse=True)
def in_this_process(tmp_path, monkeypatch):
    """A worker would import PyTorch again for each test."""
    from routetune.session import resolving

    monkeypatch.setattr(resolving, "run_here", lambda job, settings: job.run())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    Path("texts.txt").write_text("\n".join(TEXTS))
    torch.manual_seed(0)


def bundled(model, **options):
    routetune.sweep(model, **options, **ONE_ROUTE)
    return routetune.load(routetune.export(output="model.bundle", format="bundle"))


@pytest.mark.parametrize("include_prompt", [True, False])
def test_a_sentence_model_embeds_as_its_library_does(tmp_path, include_prompt):
    library = pytest.importorskip("sentence_transformers")
    transformers.BertModel(transformers.BertConfig(**TINY)).save_pretrained(tmp_path / "bert")
    raw_data.tokenizer(tmp_path / "bert")
    prompts = {"prompts": {"query": "a mat "}, "default_prompt_name": "query"}
    model = library.SentenceTransformer(str(tmp_path / "bert"), device="cpu", **prompts)
    model[1].include_prompt = include_prompt
    model.save("saved", create_model_card=False)
    texts = [*TEXTS, "the dog ran " * 20]
    with bundled("saved", inputs="texts.txt", score="cosine") as engine:
        np.testing.assert_allclose(engine.embed(texts), model.encode(texts), atol=1e-4)


def test_a_sweep_goes_by_its_checkpoints_name_and_outlives_the_cache_of_exports(tmp_path):
    transformers.BertModel(transformers.BertConfig(**TINY)).save_pretrained(tmp_path / "my-bert")
    raw_data.tokenizer(tmp_path / "my-bert")
    result = routetune.sweep("my-bert", dim="batch=2 sequence=8", **ONE_ROUTE)
    assert result.summary.model == "my-bert"
    assert result.summary.advice[-1].options == {"--format": "bundle", "-o": "my-bert.bundle"}
    shutil.rmtree(tmp_path / "cache")
    routetune.export(output="model.onnx", format="onnx")
    with zipfile.ZipFile(routetune.export(output="a.bundle", format="bundle")) as bundle:
        assert "tokenizer.json" in bundle.namelist()
    assert routetune.verify("a.bundle", model="model.onnx")["model"]["name"] == "my-bert"
    assert routetune.compare().rounds == 12


def test_a_language_model_generates_as_its_library_does(tmp_path, monkeypatch):
    configuration = transformers.LlamaConfig(**TINY, num_key_value_heads=1, eos_token_id=None)
    model = transformers.LlamaForCausalLM(configuration).eval()
    model.generation_config.repetition_penalty = 3.0
    model.save_pretrained("saved")
    raw_data.tokenizer(tmp_path / "saved", tokenizer_class="PreTrainedTokenizerFast")
    Path("saved/chat_template.jinja").write_text("[CLS] {{ messages[0].content }} on")
    prompt = [2, 4, 5, 9]
    expected, plain = (
        model.generate(torch.tensor([prompt]), max_new_tokens=6, **each)[0, 4:].tolist()
        for each in ({}, {"repetition_penalty": 1.0})
    )
    with bundled("saved", inputs="texts.txt", new_tokens=8) as engine:
        assert engine.generate(prompt, max_new_tokens=6) == expected != plain
        said = engine.generate("the cat", max_new_tokens=6)
        assert said.split() == [raw_data.WORDS[token] for token in expected if token > 3]
        assert engine.generate("the cat sat on a mat", max_new_tokens=60, truncate=True).startswith(
            said
        )

    monkeypatch.setattr(
        "routetune.evaluators.tasks.generate.decoder_only.apply_rules", lambda *_: 0
    )
    with pytest.raises(routetune.InputError, match="answers .* and its own library with"):
        exporting.export(Checkpoint.at(tmp_path / "saved"), tmp_path / "export")
    assert not (tmp_path / "export").exists()


def test_an_image_classifier_is_scored_on_class_folders():
    configuration = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], id2label=dict(enumerate(raw_data.COLOURS))
    )
    model = transformers.ResNetForImageClassification(configuration).eval()
    model.classifier[1].bias.data = torch.tensor([0.0, 100.0, 0.0])  # It always says green.
    model.save_pretrained("saved")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained("saved")
    for number, colour in enumerate(["red", "green", "green", "green"]):
        raw_data.photo(Path("photos", colour, f"{number}.png"), colour)
    with pytest.raises(routetune.InputError, match="accuracy is 0.75, and .* would pass with 0.75"):
        routetune.sweep("saved", inputs="photos", score="accuracy", **ONE_ROUTE)


def test_a_timm_model_keeps_its_own_transform(tmp_path):
    timm = pytest.importorskip("timm")
    model = timm.create_model("test_resnet", num_classes=3).eval()
    timm.models._hub.save_for_hf(model, tmp_path / "saved", safe_serialization=True)
    exporting.export(Checkpoint.at(tmp_path / "saved"), tmp_path / "export")
    size = model.pretrained_cfg["input_size"]
    assert Processor.load(tmp_path / "export").image.crop == size[1:]
    pixels = models.normal(5, *size)
    logits = Reference(tmp_path / "export" / MODEL).run({"pixel_values": pixels})["logits"]
    np.testing.assert_allclose(logits, model(torch.tensor(pixels)).detach(), atol=1e-4)


def test_a_processor_that_does_more_is_not_passed_off_as_known(tmp_path):
    raw_data.image_model(tmp_path)
    shifted = images._save_processor(tmp_path, tmp_path, lambda _: np.ones((3, 8, 8)), False)
    assert "give .npz files" in shifted[0]
    assert not (tmp_path / "processor.json").exists()


def test_an_export_that_differs_from_pytorch_is_refused(tmp_path):
    path = models.save(models.build("(float[n] x) => (float[n] y)", "y = Abs(x)"), tmp_path / "m")
    right, wrong = (subject.Case({"x": x}, {"y": x}) for x in np.float32([[1, 2], [1, -2]]))
    assert subject.checked(path, [right], "it")[1] == 0
    with pytest.raises(routetune.InputError, match="'y' is off from PyTorch's by 2 of its size"):
        subject.checked(path, [right, wrong], "it")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "needs code of its own"),
        ({"architectures": ["BertForSequenceClassification"]}, "lacks weights .* classifier"),
        ({"architectures": ["BertForMultipleChoice"]}, "not a text encoder, an image classifier"),
        ({"hidden_size": 32}, "could not be exported"),
    ],
)
def test_a_checkpoint_that_cannot_be_loaded_as_it_is_says_why(tmp_path, changes, message):
    configuration = transformers.BertConfig(**TINY)
    transformers.BertModel(configuration).save_pretrained("saved")
    raw_data.write_json(tmp_path / "saved/config.json", configuration.to_dict() | changes)
    Path("saved/own.py").write_text("open('ran', 'w')")
    with pytest.raises(routetune.InputError, match=message):
        routetune.sweep("saved")
    assert not Path("ran").exists()
