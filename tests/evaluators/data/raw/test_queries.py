"""A query and its passages, in the forms that data sets have."""

import json

import pytest

from routetune import InputError
from routetune.evaluators.data.raw import texts


def read(tmp_path, *records):
    (tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    return texts.read(tmp_path / "a.jsonl", takes_pairs=True)


@pytest.mark.parametrize(
    ("record", "labels"),
    [
        ({"query": "q", "passages": ["a", " ", "b"]}, None),
        ({"Question ": "q", "Documents": ["a", "b"], "labels": [2, 0], "id": 7}, ["2", "0"]),
        (
            {"query": "q", "texts": [{"text": "a", "label": 1}, {"Text": "b", "label": 0}]},
            ["1", "0"],
        ),
        ({"query": "q", "negative": ["b"], "positive": ["a"]}, ["1", "0"]),
        ({"anchor": "q", "positive": "a", "negative": "b"}, ["1", "0"]),
    ],
)
def test_each_passage_makes_a_pair_with_its_query(tmp_path, record, labels):
    found = read(tmp_path, record, {"query": "none", "passages": []})
    assert (found.texts, found.labels) == ([("q", "a"), ("q", "b")], labels)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"query": "q", "passages": ["a", "b"], "labels": [1]}, "Line 3 .* has 2 passages"),
        ({"query": "q", "passages": ["a", 4]}, "Line 3 .* no text as 'passage'"),
        ({"query": ["q"], "passages": ["a"]}, "Line 3 .* no text as 'query'"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, record, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, {"query": "q", "passage": "a"}, record)
