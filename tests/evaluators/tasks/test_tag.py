"""An ONNX file of a tagger finds entities, and is judged by them."""

from pathlib import Path

import numpy as np
import pytest

from routetune import InputError
from routetune.evaluators.errors import UnfitScore
from routetune.evaluators.tasks.tag import entities
from support import heads, raw_data

SCORE = pytest.approx(np.exp(4) / (np.exp(4) + 3))


@pytest.fixture
def model(tmp_path):
    return heads.tagger(tmp_path / "model")


def found(text, answer):
    return [(each["label"], text[each["start"] : each["end"]]) for each in answer]


@pytest.mark.parametrize("side", ["left", "right"])
def test_entities_are_placed_by_character(model, side):
    raw_data.tokenizer(model.parent, padding_side=side)
    task = heads.planned(model).prepared().task()
    texts = ["🙂 The CAT\tsat on 東 a mat", "", "dog cat"]
    assert list(map(found, texts, task.tag(texts))) == [
        [("ANIMAL", "CAT\tsat"), ("THING", "mat")],
        [],
        [("ANIMAL", "dog"), ("ANIMAL", "cat")],
    ]
    assert task.tag("a mat") == [{"label": "THING", "score": SCORE, "start": 2, "end": 5}]
    assert task.labels == heads.TAGS


def test_a_word_takes_its_first_tokens_label(model):
    path = model.parent / "tokenizer.json"
    path.write_text(path.read_text().replace('"mat"', '"##mat"'))
    task = heads.planned(model).prepared().task()
    text = "catmat onmat"
    assert found(text, task.tag(text)) == [("ANIMAL", "catmat")]
    inputs = {"input_ids": np.array([[2, 5, 10, 9, 10, 3]]), "attention_mask": np.ones((1, 6), int)}
    scored = task.postprocess(inputs, task.run(inputs))["logits"]
    assert scored.tolist() == [[-100, 1, -100, 0, -100, -100]]


def test_no_entity_of_a_long_text_is_dropped_unasked(model):
    task, text = heads.planned(model).prepared().task(), "cat " + "on " * 12 + "mat"
    with pytest.raises(InputError, match="has 16 tokens, .* Give truncate=True"):
        task.tag(text)
    assert found(text, task.tag(text, truncate=True)) == [("ANIMAL", "cat")]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("I-A I-A O I-A", [("A", 0, 1), ("A", 3, 3)]),
        ("B-A I-B B-B I-B", [("A", 0, 0), ("B", 1, 1), ("B", 2, 3)]),
        ("NOUN NOUN VERB", [("NOUN", 0, 1), ("VERB", 2, 2)]),
        ("", []),
    ],
)
def test_words_are_joined(tags, expected):
    assert list(entities.among(tags.split())) == expected


def test_f1_counts_whole_entities_however_many_other_words_there_are(model):
    def cuts_short(inputs, outputs):
        is_sat = (inputs["input_ids"] == raw_data.WORDS.index("sat"))[..., None]
        return {"logits": np.where(is_sat, np.float32([9, 0, 0, 0]), outputs["logits"])}

    Path("texts.txt").write_text("the cat sat on the mat\non a dog\n" + "on the on a\n" * 30)
    planned = heads.planned(model, "texts.txt").prepared()
    assert planned.reason() is None
    assert planned.reason(cuts_short).startswith("f1 0.6667 is")


def test_labels_are_a_class_for_each_token(model):
    Path("texts.txt").write_text("cat sat\ndog on\na mat")
    np.save("labels.npy", [[-100, 1, 2, -100], [-100, 1, 3, -100], [-100, 0, 3, -100]])
    planned = heads.planned(model, "texts.txt", score="f1", labels="labels.npy").prepared()
    assert planned.accuracy().score.value == pytest.approx(2 * 3 / (3 + 4))


def test_samples_without_an_entity_cannot_judge(model):
    Path("texts.txt").write_text("on the\na")
    with pytest.raises(UnfitScore, match="the samples hold no entity"):
        heads.planned(model, "texts.txt").prepared()


def test_a_language_model_is_no_tagger(model):
    raw_data.write_json(model.parent / "config.json", {"architectures": ["BertForMaskedLM"]})
    assert heads.planned(model).workload.info.task == "tensors"
