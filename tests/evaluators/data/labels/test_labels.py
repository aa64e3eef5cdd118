"""Labels as people and spreadsheets save them."""

import json
from pathlib import Path

import numpy as np
import pytest

from routetune.evaluators.data.labels import reading
from routetune.evaluators.errors import ModelError
from support.models import normal
from support.scoring import passing_through

NAMES = ["a.npz", "b.npz", "c.npz", "d.npz"]


def read(name, content, score="accuracy", names=NAMES):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return reading.read(Path(name), score, names).tolist()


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
        ("l.tsv", "id\tlabel\n7\t3\n9\t0\n4\t12\n5\t3\nTotal\t18"),
        ("l.csv", "digit\n3\n0\n12\n3"),
        ("l.csv", ",0\n0,3\n1,0\n2,12\n3,3"),
        ("l.csv", "Validation set;;\n;;\nid;weight;LABEL\n7;0,5;3\n9;1;0\n;;\n4;1;12\n5;1;3,0"),
        ("l.csv", 'file,class_id\n"d.png",3\nc.png,12\nb.png,0\na.png,3'),
    ],
)
def test_every_form_gives_the_same_classes(name, content):
    assert read(name, content) == [3, 0, 12, 3]


@pytest.mark.parametrize(
    ("sample", "header", "row"),
    [
        ("{n}.npy", "id,label", "{n},{label}"),
        ("{n}.npy", "", "{n},{label}"),
        ("{n}.npy", "", "{n} {label}"),
        ("{n}.npy", "label;Nr", "{label};{n}.0"),
        ("{n}.npy", ",id,label", "{place},{n},{label}"),
        ("{n:04}.jpg", "id,digit", "{n},{label}"),
        ("sample_{n}.npz", "id,label", "{n},{label}"),
        ("img{n}.npy", "file,label", "C:\\val\\IMG{n:03}.JPG,{label}"),
        ("val/{label}/{tens}.png", "path,label", "{label}/{tens}.png,{label}"),
    ],
)
def test_labels_are_matched_by_their_key(sample, header, row):
    fields = [{"n": n, "label": n % 10, "tens": n // 10} for n in range(1, 201)]
    as_text = sorted(fields, key=lambda each: str(each["n"]))
    rows = [row.format(place=place, **each) for place, each in enumerate(as_text, 1)]
    names = [sample.format(**each) for each in fields]
    name, content = "l.txt" if " " in row else "l.csv", "\n".join([header, *rows])
    wanted = [each["label"] for each in fields]
    assert read(name, content, names=names) == wanted
    if "place" not in row:
        assert read(name, content, names=names[50:70]) == wanted[50:70]


def test_a_sample_of_several_rows_is_named_for_each():
    names = ["a.npz", "a.npz", "b.npz"]
    assert read("l.csv", "b,5\na,7\na,6", names=names) == [7, 6, 5]


def test_an_index_from_0_is_no_key_to_files_from_1():
    assert read("l.csv", ",label\n0,7\n1,5\n2,6", names=["1.npy", "2.npy", "3.npy"]) == [7, 5, 6]


def test_class_names_may_follow_file_names_after_a_space():
    assert read("l.txt", "d sea lion\nc cat\nb dog\na cat") == ["cat", "dog", "cat", "sea lion"]


@pytest.mark.parametrize(
    ("names", "rows", "cause"),
    [
        ("1.npy 2.npy 3.npy", "1,0 2,0 4,1", "no row for 3.npy"),
        ("1.npy 2.npy 3.npy", "3,0 1,0", "no row for 2.npy"),
        ("1.npy 2.npy 3.npy", "1,0 2,0 3,1 2,1", "2 rows for 2.npy, which has 1"),
        ("a.png b.png", "c.png,0 d.png,1", "no row for a.png, b.png"),
        ("x/a.png y/a.png", "a.png,0 a.png,1", "does not tell x/a.png from y/a.png"),
        ("a.npy a.npy", "y/a.npy,0 x/a.npy,1", "each could be a.npy"),
        ("x.npz x.npz x.npz", "2,0 0,0 1,1", "numbered 2, 0, 1.*Sort them"),
    ],
)
def test_a_key_that_is_missing_or_unclear_is_named(names, rows, cause):
    with pytest.raises(ModelError, match=cause):
        read("l.csv", "\n".join(["id,label", *rows.split()]), names=names.split())


def test_annotations_are_matched_by_their_images_id():
    images = [{"id": n, "width": n, "file_name": f"p{n}x.jpg"} for n in (30, 4, 12)]
    content = json.dumps({"images": images, "annotations": []})
    found = read("l.json", content, "map", ["4.npy", "12.npy", "30.npy"])
    assert [each.size[0] for each in found] == [4, 12, 30]
    with pytest.raises(ModelError, match="no row for 31.npy"):
        read("l.json", content, "map", ["4.npy", "12.npy", "31.npy"])


def test_labels_that_count_up_are_no_index_beside_file_names():
    assert read("l.csv", "p.jpg,0\nq.jpg,1\nr.jpg,2\ns.jpg,3") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.txt", "yes, it is\n\nno\n42 more\n"),
        ("l.txt", "d 42 more\nb\na yes, it is\nc no"),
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
        ("l.csv", "id,label\n4,\n9,\n7,\n5,", "Label 1 in l.csv is ''"),
        ("l.csv", "id,label\n7,1\n9,2\n4,1\nTotal,4", "has 3 labels"),
        ("l.csv", "id\n7\n9\n4\n5", "no column of labels, since 'id'"),
        ("l.csv", "Image ID,file\n7,a.png\n9,b.png\n4,c.png\n5,d.png", "no column of labels"),
        ("l.txt", "a.npz\nb.npz\nc.npz\nd.npz", "only the names of files"),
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
