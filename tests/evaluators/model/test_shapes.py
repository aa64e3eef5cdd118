"""Open dimensions, shape tensors and linked dimensions."""

from pathlib import Path

import numpy as np
import pytest

import routetune
from support import models
from support.case_files import gated_inputs, prepared, written
from support.models import normal


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("dynamic_image", {}, "--dim height=N --dim width=N"),
        ("dynamic_image", {"shapes": "img:1x3x8x8"}, "The inputs are 'image'"),
        ("dynamic_image", {"dim": "heigth=8"}, "Did you mean 'height'"),
        ("dynamic_image", {"shapes": "image:1x4x8x8"}, "the model takes"),
        ("dynamic_image", {"shapes": "im*:2x3x8x8", "min_shapes": "*:4x3x8x8"}, "order: min 4x3"),
        ("dynamic_image", {"shapes": "image:2x3x8x8", "dim": "batch=3"}, "both 3 and 2"),
        ("kv_cache", {}, "--dim seq=N --dim past_len=N"),
        ("shape_tensor", {}, "'end' decide a shape, so they cannot be random"),
        ("shape_tensor", {"shapes": "end:1x2"}, "gives its values, and it takes 1"),
        ("custom_op", {}, "--inputs and --reference"),
        ("decoder", {"prompt_tokens": 30, "new_tokens": 30}, "--new-tokens"),
    ],
)
def test_refusals(name, options, cause):
    with pytest.raises(routetune.InputError, match=cause):
        models.workload(written(name)[0], **options)


def test_a_shape_tensor_takes_values_from_flags_or_samples():
    path, made = prepared("shape_tensor")
    assert [int(inputs["end"][0]) for inputs in gated_inputs(made)] == [32, 32, 1, 64]
    Path("in").mkdir()
    for number, end in enumerate((32, 1, 64)):
        np.savez(f"in/{number}.npz", x=normal(1, 64, 8), end=[end])
    assert (
        models.workload(path.rename("other.onnx"), inputs="in").info.profiles == made.info.profiles
    )


def test_linked_dimensions_agree_and_a_past_may_be_empty():
    shapes = {
        (i["past"].shape[1], i["mask"].shape[1]) for i in gated_inputs(prepared("kv_cache")[1])
    }
    assert shapes == {(0, 1), (31, 32), (63, 64)}
