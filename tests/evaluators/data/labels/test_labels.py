"""Labels as people and spreadsheets save them."""

from pathlib import Path

import numpy as np
import pytest

from routetune.evaluators.data.labels import reading
from routetune.evaluators.errors import ModelError
from support.models import normal
from support.scoring import passing_through

NAMES = ["a.npz", "b.npz", "c.npz", "d.npz"]


def read(name, content, score="accuracy"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return reading.read(Path(name), score, NAMES).tolist()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.txt", "3\n0\n12\n3"),
        ("l.txt", "# classes\r\n3\r\n\r\n0\r\n 12 \r\n3\r\n\r\n"),
        ("l.txt", "3.000e+00\n0.000e+00\n1.200e+01\n3.000e+00\n"),
        ("l.txt", "3 0 12 3"),
        ("l.txt", "a.jpg 3\nb.jpg 0\nc.jpg 12\nd.jpg 3"),
        ("l.TXT", "3\n0\n12\n3".encode("utf-16")),
        ("l.csv", "3,0,12,3"),
        ("l.csv", "\ufeffLabel\n3\n0\n12\n3"),
        ("l.csv", "digit\n3\n0\n12\n3"),
        ("l.csv", ",0\n0,3\n1,0\n2,12\n3,3"),
        ("l.csv", "Validation set;;\n;;\nid;weight;LABEL\n7;0,5;3\n9;1;0\n;;\n4;1;12\n5;1;3,0"),
        ("l.csv", 'file,class_id\n"d.png",3\nc.png,12\nb.png,0\na.png,3'),
    ],
)
def test_every_form_gives_the_same_classes(name, content):
    assert read(name, content) == [3, 0, 12, 3]


def test_labels_that_count_up_are_no_index_beside_file_names():
    assert read("l.csv", "p.jpg,0\nq.jpg,1\nr.jpg,2\ns.jpg,3") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.txt", "yes, it is\n\nno\n42 more\n"),
        ("l.csv", 'id,Text\n1,"yes, it is"\n2,\n3,no\n4,42 more'),
        ("l.csv", "a.wav\tyes, it is\nb.wav\t\nc.wav\tno\nd.wav\t42 more"),
    ],
)
def test_transcripts_may_hold_commas_or_nothing(name, content):
    assert read(name, content, "wer") == ["yes, it is", "", "no", "42 more"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("l.txt", "3\n0\n12", "has 3 labels, and the samples have 4 rows"),
        ("l.txt", "3\n0\n12\n3\n5", "has 5 labels"),
        ("l.csv", "label\n3\n0\n12", "has 3 labels"),
        ("l.txt", "", "has 0 labels"),
        ("l.txt", "3\nn/a\n12\n3", "Label 2 in l.txt is 'n/a'"),
        ("l.csv", "gold,guess\n3,3\n0,1\n2,2\n3,3", "could be in gold, guess"),
        ("l.txt", "3\n0\n1.000\n3", "'1.000', where the mark could be"),
        ("l.csv", 'label\n3\n0\n"1,000"\n3', "'1,000', where the mark could be"),
        ("l.txt", b"\xe9\n1\n2\n3", "not UTF-8"),
        ("l.npy", b"", "Cannot read labels"),
        ("l.json", "[3, 0, 12, 3]", "Give an .npy, .txt or .csv"),
    ],
)
def test_what_is_unclear_is_refused(name, content, cause):
    with pytest.raises(ModelError, match=cause):
        read(name, content)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([1, 2, 3], "label 3 is not among the 3 classes"),
        (["cat", "dog", "cat"], "'cat' is no class number"),
        ([0, 1.5, 1], "'1.5' is no class number"),
        (normal(3, 3).argmin(1), "accuracy is 0, so any engine would do"),
    ],
)
def test_labels_that_do_not_fit_the_model(given, cause):
    np.save("l.npy", given)
    with pytest.raises(ModelError, match=cause):
        passing_through({"y": normal(3, 3)}, score="accuracy", labels="l.npy")
