"""Texts as padded batches."""

from pathlib import Path

import pytest

from routetune.evaluators.data.raw.processor import TextSteps
from routetune.evaluators.model.specs import ModelInfo, Profile, TensorSpec
from routetune.evaluators.tasks.itemwise.texts import TextFeed
from support import raw_data

NAMES = "input_ids", "attention_mask", "token_type_ids"


@pytest.mark.parametrize("pads_left", [False, True])
def test_a_text_and_a_pair_from_two_requests_share_a_batch(pads_left):
    inputs = tuple(TensorSpec(name, "int32", ("batch", "sequence")) for name in NAMES)
    info = ModelInfo(inputs, (), (Profile(*[dict.fromkeys(NAMES, (2, 8))] * 3),))
    steps = TextSteps(pad_id=1, pads_left=pads_left)
    feed = TextFeed(info, steps, raw_data.tokenizer(Path("model")))
    rows = feed.rows(["cat"], 0) + feed.rows([("cat", "dog")], 0, pairs=True)
    own = {
        "input_ids": [[2, 5, 3], [2, 5, 3, 6, 3]],
        "attention_mask": [[1] * 3, [1] * 5],
        "token_type_ids": [[0] * 3, [0, 0, 0, 1, 1]],
    }
    for name, batch in feed.tensors(rows, 6).items():
        assert batch.dtype == "int32"
        for row, found, expected in zip(rows, batch.tolist(), own[name], strict=True):
            padding = [int(name == "input_ids")] * (6 - len(expected))
            assert found == (padding + expected if pads_left else expected + padding)
            assert found[row.span] == expected
