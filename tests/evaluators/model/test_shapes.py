"""Open dimensions, shape tensors and linked dimensions."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

import routetune
from routetune.evaluators.model import dimensions
from routetune.evaluators.model.specs import TensorSpec
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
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
        ("dynamic_image", {"shapes": "image:-1x3x8x8"}, "zero or more"),
        ("dynamic_image", {"dim": "height=999999999 width=999999999"}, "too large"),
        ("dynamic_image", {"dim": "height=8 width=8,8,999999999"}, "too large"),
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


def shaped(*dims):
    """A model whose input has these dimensions, which ONNX's text form could not spell."""
    model = models.build(models.signature(len(dims), x="?" * len(dims)), "y = Relu(x)")
    for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, dims, strict=True):
        setattr(dim, "dim_value" if isinstance(size, int) else "dim_param", size)
    return models.save(model, Path("m.onnx"))


@pytest.mark.parametrize("mark", ["?", "-1", -1, "None", ""])
def test_axes_without_a_name_are_not_linked_and_go_by_their_place(mark):
    path = shaped(mark, 3, mark, mark)
    with pytest.raises(routetune.InputError, match="--dim x.2=N --dim x.3=N"):
        models.workload(path)
    np.savez("in.npz", x=normal(2, 3, 5, 7))
    made = models.workload(path, inputs="in.npz", dim="x.2=4,5,9")
    assert (made.info.profile.min, made.info.profile.max) == (
        {"x": (2, 3, 4, 7)},
        {"x": (2, 3, 9, 7)},
    )
    copy = transform(path, Recipe(), made).graph.inputs[0]
    assert not any(isinstance(dim, ir.SymbolicDim) and dim.value for dim in copy.shape)
    assert made.info.needs_clean_copy == (mark not in (-1, ""))


@pytest.mark.parametrize(
    ("dims", "names"),
    [
        (("batch", "seq-len"), ["batch", "seq-len"]),
        (("batch", "batch-size", "seq len", "dim-0"), ["batch", "batch-size", "seq len", "dim-0"]),
        (("seq", "past", "seq-past", "seq-1"), ["seq", "past"]),
        (("2*h", "past + seq", "Min(a, b)"), ["h", "past", "seq", "x.2"]),
    ],
)
def test_a_name_is_told_from_a_formula(dims, names):
    assert dimensions.free_names([TensorSpec("x", "float32", dims)]) == names


def test_a_hyphenated_name_is_one_dimension():
    with pytest.raises(routetune.InputError, match="'seq', which is not an open dimension"):
        models.workload(shaped(1, "seq-len"), dim="seq=128 len=16")
    assert models.workload(shaped(1, "seq-len"), dim="seq-len=128").info.profile.opt["x"] == (
        1,
        128,
    )


def test_a_value_that_sets_a_shape_may_be_negative():
    model = models.build("(float[4,6] x, int64[2] to) => (float[?,?] y)", "y = Reshape(x, to)")
    made = models.workload(models.save(model, Path("m.onnx")), shapes="to:-1x8")
    assert made.reference(0)["y"].shape == (3, 8)


def test_linked_dimensions_agree_and_a_past_may_be_empty():
    shapes = {
        (i["past"].shape[1], i["mask"].shape[1]) for i in gated_inputs(prepared("kv_cache")[1])
    }
    assert shapes == {(0, 1), (31, 32), (63, 64)}
