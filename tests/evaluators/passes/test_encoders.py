import numpy as np
import onnx
import pytest

from routetune.evaluators.backends.ort import building
from support.encoders import encoder, padded
from support.models import operators, rel, run, save
from support.rewriting import applied, equivalent, offered

ALL = ("whole_attention", "early_slice", "skip_padding", "unfused_norms")


def rows_of_products(model, inputs):
    """How many positions each product with weights is computed at."""
    weights = {each.name for each in model.graph.initializer}
    names = [
        n.output[0] for n in model.graph.node if n.op_type == "MatMul" and n.input[1] in weights
    ]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    outputs = run(model, inputs)
    return [outputs[name][..., 0].size for name in names]


@pytest.mark.parametrize("mask", ["added", "filled"])
@pytest.mark.parametrize("end", ["first", "sum"])
def test_products_skip_the_padding_and_the_answer_stays(mask, end):
    inputs = padded(7, 2, 4)
    rewritten = equivalent(encoder(mask, end=end), "skip_padding", ranged=True, **inputs)
    assert rows_of_products(rewritten, inputs) == [13] * 6


def test_padding_is_what_the_model_hides_and_not_a_zero_in_an_input():
    inputs = padded(7, 2, 4)
    inputs["mask"] = 1 - inputs["mask"]
    rewritten = equivalent(encoder("inverted"), "skip_padding", ranged=True, **inputs)
    assert rows_of_products(rewritten, inputs) == [13] * 6


def test_an_output_for_each_token_keeps_its_shape_and_its_real_positions():
    model, inputs = encoder(end="tokens"), padded(5, 5, 5)
    inputs["mask"] = np.array([[0, 0, 1, 1, 1], [1, 0, 1, 1, 0], [0, 0, 0, 0, 0]])
    found = run(applied(model, "skip_padding", ranged=True), inputs)["y"]
    real = inputs["mask"] == 1
    assert rel(found[real], run(model, inputs)["y"][real]) < 1e-5
    assert np.isfinite(found).all()


def test_an_encoder_with_no_mask_has_no_padding_to_skip():
    assert "skip_padding" not in offered(encoder("absent"), ranged=True)


@pytest.mark.parametrize(
    ("mask", "key"), [("added", "transposed"), ("filled", "swapped"), ("absent", "transposed")]
)
def test_attention_and_its_heads_become_one_operator(mask, key):
    rewritten = equivalent(encoder(mask, key), "whole_attention", ranged=True, **padded(7, 2, 4))
    assert operators(rewritten).count("Attention") == 1
    assert not {"Softmax", "Transpose", "Reshape"} & set(operators(rewritten))


def test_a_softmax_over_the_queries_is_no_attention():
    model = encoder()
    next(n for n in model.graph.node if n.op_type == "Softmax").attribute[0].i = 2
    assert not {"whole_attention", "skip_padding"} & offered(model, ranged=True)


def test_the_first_of_an_open_number_of_tokens_is_taken_early():
    inputs = padded(7, 2, 4)
    rewritten = equivalent(encoder(), "early_slice", ranged=True, **inputs)
    assert rows_of_products(rewritten, inputs) == [21, 21, 21, 3, 3, 3]


@pytest.mark.parametrize("mask", ["added", "filled"])
def test_they_all_work_together(mask):
    model, inputs = encoder(mask), padded(7, 2, 4)
    rewritten = applied(model, *ALL, ranged=True)
    assert rel(run(rewritten, inputs)["y"], run(model, inputs)["y"]) < 1e-5
    assert "Attention" in operators(rewritten)
    assert rows_of_products(rewritten, inputs) == [13, 13, 13, 3, 3, 3]


def test_a_norm_stays_apart_from_its_sum_in_the_engine(tmp_path):
    def built(model):
        building.build(save(model, tmp_path / "model"), "cpu", "all", (), tmp_path / "engine")
        return operators(onnx.load(tmp_path / "engine", format="protobuf"))

    unfused = equivalent(encoder(), "unfused_norms", ranged=True, **padded(3, 2))
    assert "SkipLayerNormalization" in built(encoder())
    assert "SkipLayerNormalization" not in built(unfused)


def of_length(model, tokens):
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[1].dim_value = tokens
    return model


def test_only_long_unmasked_attention_is_computed_in_blocks():
    mask = np.ones((2, 512), np.int64)
    rewritten = equivalent(of_length(encoder("absent"), 512), "flash_attention", mask=mask)
    assert "MultiHeadAttention" in operators(rewritten) and "Softmax" not in operators(rewritten)
    assert "flash_attention" not in offered(of_length(encoder("absent"), 64))
    assert "flash_attention" not in offered(of_length(encoder("added"), 512))
