"""Each task, from a seeded checkpoint through TensorRT to its library's answer, also over HTTP."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import routetune
from routetune.session import resolving
from support import heads, raw_data, vision
from support.serving import served

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = [pytest.mark.gpu, pytest.mark.slow, pytest.mark.timeout(1800)]
DEVICE = "cuda"
TINY = raw_data.TINY | {"initializer_range": 0.3}
RESNET = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
# None of these is a sample, and their lengths differ.
TEXTS = ["mat", "a dog ran on the mat", "the cat sat", "on a mat the cat sat the dog ran"] * 3
IN_FP16 = {"atol": 0.02, "rtol": 0.02}


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    monkeypatch.setattr(resolving, "run_here", lambda job, settings: job.run())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    Path("texts.txt").write_text("\n".join(heads.TEXTS))
    vision.photos(Path("photos"))
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@contextmanager
def tuned(inputs, routes="precision=fp16", **options):
    """The last engine that passes the gate, and a client of its server. Only fp16 may miss."""
    result = routetune.sweep(
        "saved", routes, inputs=inputs, device=DEVICE, search="full", jobs=2, **options
    )
    told = [(str(trial.route), trial.status, trial.reason) for trial in result.trials]
    print(result.to_json()["backend"], told, result.notes)
    assert result.baseline.status == "eligible", told
    assert {trial.status for trial in result.trials} <= {"eligible", "inaccurate"}, told
    last = [trial for trial in result.trials if trial.status == "eligible"][-1]
    bundle = routetune.export(result, output="m.bundle", format="bundle", trial=last.id)
    with routetune.load(bundle) as engine:
        engine.warm_up()
        with served({"m": engine}) as client:
            yield engine, client


def text_checkpoint(kind, **stated):
    model = kind(transformers.BertConfig(**TINY, **stated)).eval()
    model.save_pretrained("saved")
    raw_data.tokenizer(Path("saved"))
    return model, transformers.AutoTokenizer.from_pretrained("saved")


def image_checkpoint(model, processor):
    model.eval().save_pretrained("saved")
    processor.save_pretrained("saved")
    return lambda image: model(**processor(image, return_tensors="pt"))


def pictures(*sizes):
    patches = (("red", (0, 0, 40, 30)), ("blue", (30, 20, 90, 60)))
    return [vision.picture(*patches[n % 2 :], size=size) for n, size in enumerate(sizes)]


def uploaded(client, route, image, **fields):
    image.save(file := io.BytesIO(), "PNG")
    return client.http.post(route, files={"image": file.getvalue()}, data=fields)


def at_once(ask, items):
    with ThreadPoolExecutor(len(items)) as clients:
        return list(clients.map(ask, items))


def scores(classes):
    return [each["score"] for each in sorted(classes, key=lambda each: each["label"])]


def test_classify_texts():
    labels = dict(enumerate(heads.CLASSES))
    model, tokenizer = text_checkpoint(transformers.BertForSequenceClassification, id2label=labels)
    own = transformers.TextClassificationPipeline(model=model, tokenizer=tokenizer, device="cpu")
    expected = list(map(scores, own(TEXTS, top_k=None)))
    with tuned("texts.txt") as (engine, client):
        posted = at_once(lambda text: client.post("/predict", inputs=text).json(), TEXTS)
        for found in (engine.classify(TEXTS, top_k=None), posted):
            np.testing.assert_allclose(list(map(scores, found)), expected, **IN_FP16)


def test_tag():
    labels = dict(enumerate(heads.TAGS))
    model, tokenizer = text_checkpoint(transformers.BertForTokenClassification, id2label=labels)
    own = transformers.TokenClassificationPipeline(
        model=model, tokenizer=tokenizer, aggregation_strategy="first", device="cpu"
    )
    expected = [
        [
            {"label": each["entity_group"], "score": pytest.approx(each["score"], abs=0.02)}
            | {end: each[end] for end in ("start", "end")}
            for each in entities
        ]
        for entities in own(TEXTS)
    ]
    assert any(expected)
    with tuned("texts.txt") as (engine, client):
        assert engine.tag(TEXTS) == expected
        assert at_once(lambda text: client.post("/tag", inputs=text).json(), TEXTS) == expected


def test_rerank():
    library = pytest.importorskip("sentence_transformers")
    text_checkpoint(transformers.BertForSequenceClassification, num_labels=1)
    lines = [json.dumps({"query": query, "passages": heads.TEXTS[:12]}) for query in ("cat", "a")]
    Path("queries.jsonl").write_text("\n".join(lines))
    expected = library.CrossEncoder("saved", device="cpu").predict([("a dog", t) for t in TEXTS])
    with tuned("queries.jsonl") as (engine, client):
        np.testing.assert_allclose(engine.rerank("a dog", TEXTS), expected, **IN_FP16)
        ranks = client.post("/rerank", query="a dog", texts=TEXTS).json()
    posted = [each["score"] for each in sorted(ranks, key=lambda each: each["index"])]
    np.testing.assert_allclose(posted, expected, **IN_FP16)


def test_classify_images():
    stated = transformers.ResNetConfig(**RESNET, id2label={0: "blue", 1: "green", 2: "red"})
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32})
    own = image_checkpoint(transformers.ResNetForImageClassification(stated), processor)
    images = pictures((100, 70), (64, 90), (200, 64))
    expected = [own(image).logits[0].softmax(0).tolist() for image in images]
    with tuned("photos") as (engine, client):
        posted = at_once(lambda x: uploaded(client, "/images/classify", x, top_k=3).json(), images)
        for found in (engine.classify(images, top_k=3), posted):
            np.testing.assert_allclose(list(map(scores, found)), expected, **IN_FP16)


def test_embed_images():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_ratio": 1}
    stated = transformers.Dinov2Config(**sizes, image_size=28, initializer_range=0.1)
    sides = {"size": {"shortest_edge": 32}, "crop_size": {"height": 28, "width": 28}}
    own = image_checkpoint(
        transformers.Dinov2Model(stated), transformers.BitImageProcessor(**sides)
    )
    images = pictures((100, 70), (64, 90), (200, 64))
    expected = [own(image).pooler_output[0].tolist() for image in images]
    with tuned("photos") as (engine, client):
        posted = at_once(lambda image: uploaded(client, "/images/embed", image).json(), images)
        for found in (engine.embed(images), posted):
            np.testing.assert_allclose(found, expected, **IN_FP16)


def test_segment():
    stage = {"depths": [1], "sr_ratios": [1], "hidden_sizes": [8], "num_attention_heads": [1]}
    stated = transformers.SegformerConfig(
        **stage,
        num_encoder_blocks=1,
        patch_sizes=[7],
        strides=[4],
        mlp_ratios=[1],
        decoder_hidden_size=8,
        id2label=vision.NAMES,
        initializer_range=0.5,
    )
    processor = transformers.SegformerImageProcessor(size={"height": 32, "width": 48})
    model = transformers.SegformerForSemanticSegmentation(stated).eval()
    images = pictures((100, 70), (64, 90), (200, 64))
    usual = model(**processor(images, return_tensors="pt")).logits.mean((0, 2, 3))
    model.decode_head.classifier.bias -= usual  # So that no class is everywhere.
    own = image_checkpoint(model, processor)
    with tuned("photos") as (engine, client):
        for image, found in zip(images, engine.segment(images), strict=True):
            (expected,) = processor.post_process_semantic_segmentation(own(image), [found.shape])
            posted = Image.open(io.BytesIO(uploaded(client, "/images/segment", image).content))
            assert len(expected.unique()) > 1 and found.shape == image.size[::-1]
            assert min(np.mean(np.array(x) == expected.numpy()) for x in (found, posted)) > 0.98


def test_detect():
    sizes = {"d_model": 16, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "num_queries": 5}
    stated = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(**RESNET, out_features=["stage1"]),
        **{f"{part}_attention_heads": 2 for part in ("encoder", "decoder")},
        **{"encoder_layers": 1, "decoder_layers": 1, **sizes},
        id2label=vision.NAMES,
        init_std=0.2,
    )
    model = transformers.DetrForObjectDetection(stated)
    model.class_labels_classifier.bias[1] = 4  # So that it finds something.
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 80, "longest_edge": 130})
    own = image_checkpoint(model, processor)
    images = pictures((100, 80), (80, 120), (130, 64))
    with tuned("photos") as (engine, client):
        posted = [uploaded(client, "/images/detect", image).json() for image in images]
        answers = engine.detect(images)
    for image, found in zip(images * 2, answers + posted, strict=True):
        (expected,) = processor.post_process_object_detection(own(image), 0.5, [image.size[::-1]])
        assert [each["label"] for each in found] == ["green"] * 5
        # Near scores may change places.
        for key, theirs, apart in (("score", "scores", 0.02), ("box", "boxes", 1)):
            ours = np.sort([each[key] for each in found], axis=0)
            np.testing.assert_allclose(ours, np.sort(expected[theirs], axis=0), atol=apart)


def test_chat():
    stated = transformers.LlamaConfig(**TINY, num_key_value_heads=1, eos_token_id=None)
    model = transformers.LlamaForCausalLM(stated).eval()
    model.save_pretrained("saved")
    raw_data.tokenizer(Path("saved"), tokenizer_class="PreTrainedTokenizerFast")
    turns = "{% for m in messages %}[CLS] {{ m.content }} [SEP] {% endfor %}on"
    Path("saved/chat_template.jinja").write_text(turns)
    tokenizer = transformers.AutoTokenizer.from_pretrained("saved")
    earlier = [{"role": "user", "content": "a cat"}, {"role": "assistant", "content": "sat"}]
    chats = [[*earlier[: n % 2 * 2], {"role": "user", "content": t}] for n, t in enumerate(TEXTS)]

    def own(messages):
        given = tokenizer.apply_chat_template(messages, return_tensors="pt")["input_ids"]
        made = model.generate(given, max_new_tokens=8, do_sample=False)[0, given.shape[1] :]
        return tokenizer.decode(made, skip_special_tokens=True).split()

    def streamed(messages):
        asked = {"messages": messages, "max_tokens": 8, "temperature": 0, "stream": True}
        events = client.post("/v1/chat/completions", **asked).text.split("data: ")[1:-1]
        return "".join(json.loads(e)["choices"][0]["delta"]["content"] for e in events).split()

    expected = list(map(own, chats))
    assert any(expected)
    exact = {"routes": "static_cache=on", "fixed": "tf32=off", "new_tokens": 8}
    with tuned("texts.txt", **exact) as (engine, client):
        assert [engine.chat(each, max_new_tokens=8).text.split() for each in chats] == expected
        assert at_once(streamed, chats) == expected
