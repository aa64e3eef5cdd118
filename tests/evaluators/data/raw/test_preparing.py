"""Text and images become samples, labels and a range of shapes."""

from pathlib import Path

import numpy as np
import pytest

from routetune import InputError
from routetune.configs.settings import make_settings
from routetune.evaluators.tasks.inspection import inspect
from routetune.evaluators.tasks.preparing import prepare
from support import models, raw_data

TEXTS = ["the cat", "a dog ran", "the cat sat on the mat", "Cat", "the dog sat"]


def prepared(model, **options):
    settings = make_settings(None, {"model": model, **options})
    return prepare(settings, [model.parent], Path("store").absolute())


def batches(sources):
    return [dict(np.load(path)) for path in sorted(Path(sources[0].path).iterdir())]


@pytest.fixture
def sentences(tmp_path):
    (tmp_path / "sentences.txt").write_text("\n".join(TEXTS))
    return "sentences.txt"


def test_each_batch_is_padded_to_its_own_longest(tmp_path, sentences):
    settings = prepared(raw_data.text_model(tmp_path), inputs=sentences, dim="batch=2")
    first, second, last = batches(settings.inputs)
    assert first["input_ids"].tolist() == [[2, 4, 5, 3, 0], [2, 11, 6, 8, 3]]
    assert second["attention_mask"].tolist() == [[1] * 8, [1] * 3 + [0] * 5]
    assert last["input_ids"].tolist() == [[2, 4, 6, 7, 3]]
    assert settings.notes == ("5 texts were prepared in batches of 2. They have 3 to 8 tokens.",)


@pytest.mark.parametrize(
    ("dims", "options", "expected"),
    [
        ((), {}, [(1, 2), (5, 5), (8, 12)]),
        ((), {"dim": "batch=2"}, [(1, 2), (2, 5), (2, 12)]),
        ((), {"dim": "batch=2,2,32"}, [(2, 2), (2, 5), (32, 12)]),
        ((), {"dim": "batch=1 sequence=6"}, [(1, 6), (1, 6), (1, 6)]),
        ((), {"dim": "batch=2 sequence=4,7,11"}, [(1, 4), (2, 7), (2, 11)]),
        ((), {"shapes": "input_ids:4x10"}, [(1, 10), (4, 10), (4, 10)]),
        ((), {"profile": ["batch=2", "batch=1"]}, [(2, 5), (2, 5), (2, 8)]),
        ((2, 6), {}, [(2, 6), (2, 6), (2, 6)]),
        (("?", "?"), {}, [(1, 2), (5, 5), (8, 12)]),
    ],
)
def test_the_range_comes_from_the_flags_then_the_model(
    tmp_path, sentences, dims, options, expected
):
    settings = prepared(raw_data.text_model(tmp_path, *dims), inputs=sentences, **options)
    profile = inspect(settings).profiles[0]
    assert [each["input_ids"] for each in (profile.min, profile.opt, profile.max)] == expected


def test_the_range_ends_with_the_table_of_positions(tmp_path, sentences):
    raw_data.tokenizer(tmp_path, model_max_length=1e30)
    model = models.build(
        "(int64[batch,n] input_ids) => (int64[batch,n] logits)",
        """length = Shape<start=1>(input_ids)
           positions = Slice(table, zero, length)
           logits = Add(input_ids, positions)""",
        table=np.arange(37),
        zero=[0],
    )
    settings = prepared(models.save(model, tmp_path / "model.onnx"), inputs=sentences)
    assert settings.max_shapes["input_ids"] == (8, 37)


def test_the_largest_batch_of_a_long_model_is_kept_within_memory(tmp_path, sentences):
    model = raw_data.text_model(tmp_path)
    raw_data.tokenizer(tmp_path, model_max_length=8192)
    settings = prepared(model, inputs=sentences)
    assert settings.max_shapes["input_ids"] == (8, 2048)
    assert "takes up to 2,048 of the model's 8,192 tokens" in settings.notes[0]


def test_what_is_cut_or_left_out_is_said(tmp_path, sentences):
    np.save("labels.npy", np.arange(5))
    options = {"inputs": sentences, "score": "recall@1", "labels": "labels.npy"}
    settings = prepared(raw_data.text_model(tmp_path, 2, 6), **options)
    assert batches(settings.inputs)[1]["input_ids"][0].tolist() == [2, 4, 5, 7, 9, 3]
    assert "The last 1 fill no batch" in settings.notes[0]
    assert "cut at that limit, which 1 reached" in settings.notes[0]
    assert np.load(settings.labels).tolist() == [0, 1, 2, 3]


def test_the_same_texts_are_stored_once(tmp_path, sentences):
    Path("again.csv").write_text("\n".join(["text", *TEXTS]))
    settings = prepared(raw_data.text_model(tmp_path), inputs=sentences, calibration="again.csv")
    assert settings.inputs == settings.calibration


@pytest.mark.parametrize(
    ("classes", "folders", "labels"),
    [
        (("red, crimson", "sea green", "blue"), ("Blue", "crimson", "sea_green"), [2, 0, 1]),
        (("red", "green", "blue"), ("1", "2"), [1, 2]),
        (("LABEL_0", "LABEL_1", "LABEL_2"), ("a", "b", "c"), [0, 1, 2]),
        (("red", "green", "blue"), ("2023", "holiday"), None),
        (("red", "green", "blue"), ("blue", "gren"), "no class 'gren'. Did you mean 'green'"),
        (("red", "green", "blue"), ("", "red"), "a.png' has no label"),
        (("red", "red", "blue"), ("red",), "could be the class 0 or 1"),
    ],
)
def test_class_folders_are_labels(tmp_path, classes, folders, labels):
    model = raw_data.image_model(tmp_path, classes)
    for folder in folders:
        raw_data.photo(Path("photos", folder, "a.png"), "red")
    if isinstance(labels, str):
        with pytest.raises(InputError, match=labels):
            prepared(model, inputs="photos", score="accuracy")
    else:
        settings = prepared(model, inputs="photos", score="accuracy")
        assert (settings.labels and np.load(settings.labels).tolist()) == labels


def test_a_column_of_labels_is_read_however_it_is_typed(tmp_path):
    Path("a.csv").write_text("text,label\ncat,pet\nmat,thing\ndog,Pet.\n")
    settings = prepared(raw_data.text_model(tmp_path), inputs="a.csv", score="recall@1")
    assert np.load(settings.labels).tolist() == [0, 1, 0]


def test_a_file_of_labels_is_matched_to_the_ids_of_texts(tmp_path):
    Path("a.csv").write_text("id,text\nq7,cat\nq2,mat\nq5,dog\n")
    Path("l.csv").write_text("id,label\nq2,2\nq5,5\nq7,7\n")
    options = {"inputs": "a.csv", "labels": "l.csv", "score": "recall@1"}
    assert np.load(prepared(raw_data.text_model(tmp_path), **options).labels).tolist() == [7, 2, 5]


def test_a_file_of_labels_is_matched_by_name_and_strays_are_named(tmp_path):
    for name, colour in (("10.png", "red"), ("9.JPG", "blue")):
        raw_data.photo(Path("photos", name), colour)
    Path("photos/labels.csv").write_text("file,label\n10.png,red\n9.JPG,blue\n")
    Path("photos/.DS_Store").write_bytes(b"\0")
    Path("photos/Thumbs.db").write_bytes(b"\0")
    options = {"inputs": "photos", "score": "accuracy", "labels": "photos/labels.csv"}
    settings = prepared(raw_data.image_model(tmp_path), **options)
    (batch,) = batches(settings.inputs)
    assert batch["pixel_values"].mean(axis=(2, 3)).argmax(1).tolist() == [2, 0]
    assert np.load(settings.labels).tolist() == [2, 0]
    assert settings.notes[1].endswith("were not read: Thumbs.db.")


def test_data_and_models_that_do_not_match_are_refused(tmp_path, sentences, mlp):
    with pytest.raises(InputError, match="no tokenizer.json .* --processor"):
        prepared(mlp, inputs=sentences)
    with pytest.raises(InputError, match="takes images, and .*sentences.txt holds none"):
        prepared(raw_data.image_model(tmp_path / "images"), inputs=sentences)
    raw_data.tokenizer(tmp_path)
    with pytest.raises(InputError, match="A tokenizer gives input_ids"):
        prepared(mlp, inputs=sentences)
    assert not list(Path("store").glob(".draft*"))


def test_a_model_with_a_head_takes_pairs_with_their_segments(tmp_path):
    raw_data.tokenizer(tmp_path)
    model = models.build(
        "(int64[batch,n] input_ids, int64[batch,n] token_type_ids) => (int64[batch,n] logits)",
        "logits = Mul(input_ids, token_type_ids)",
    )
    Path("pairs.csv").write_text("query,text\ncat,the dog\na cat,mat\ndog,a")
    settings = prepared(models.save(model, tmp_path / "model.onnx"), inputs="pairs.csv")
    (batch,) = batches(settings.inputs)
    assert batch["input_ids"][0].tolist() == [2, 5, 3, 4, 6, 3]
    assert batch["token_type_ids"][1:].tolist() == [[0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 0]]
