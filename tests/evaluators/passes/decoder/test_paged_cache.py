"""An engine with a paged cache still is the model, call by call and in the scheduler."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from routetune.evaluators.generation.opening import for_decoder
from routetune.evaluators.generation.request import Feeder, Request
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.passes.recipe import Recipe
from support import decoders
from support.decoders import CPU, assert_is_the_model, built, inspected

PAGED = Recipe(("paged_cache",), cpu=True)


def with_nodes(model, before, slot, *nodes, **constants):
    """The last of these nodes feeds an input of the one named."""
    place = next(n for n, node in enumerate(model.graph.node) if node.name == before)
    model.graph.node[place].input[slot] = nodes[-1][2]
    for op_type, inputs, output in reversed(nodes):
        model.graph.node.insert(place, helper.make_node(op_type, inputs, [output], output))
    model.graph.initializer.extend(numpy_helper.from_array(v, n) for n, v in constants.items())
    return model


def with_a_bias_for_each_head():
    slopes = np.float32([0.3, 0.1, -0.1, 0]).reshape(4, 1, 1)
    nodes = [
        ("Sub", ["across", "down"], "apart"),
        ("CastLike", ["apart", "slopes"], "far"),
        ("Mul", ["far", "slopes"], "tilt"),
        ("Add", ["bias0", "tilt"], "tilted"),
    ]
    return with_nodes(decoders.repeated_heads(), "z0", 1, *nodes, slopes=slopes)


def with_a_mask_that_is_cut_to_the_keys():
    nodes = [
        ("Shape", ["kr1"], "key_shape"),
        ("Gather", ["key_shape", "two"], "key_count"),
        ("Slice", ["bias1", "start", "key_count", "last"], "cut"),
    ]
    constants = {"start": np.array([0]), "last": np.array([3])}
    return with_nodes(decoders.repeated_heads(), "z1", 1, *nodes, **constants)


@pytest.mark.parametrize(
    "make",
    [
        lambda: decoders.repeated_heads(4),
        lambda: decoders.with_window(decoders.repeated_heads()),
        with_a_bias_for_each_head,
        with_a_mask_that_is_cut_to_the_keys,
    ],
)
def test_it_is_the_model(tmp_path, make):
    subject = inspected(make(), tmp_path)
    assert "paged_cache" in subject.info.rewrites
    runner = built(CPU, subject, PAGED)
    assert runner.static_cache.heads in (2, 4)
    assert_is_the_model(runner, subject, 1e-4)


def test_a_cache_that_something_else_reads_is_not_offered_it(tmp_path):
    nodes = [("ReduceMax", ["keys0"], "peak"), ("Add", ["s0", "peak"], "raised")]
    model = with_nodes(decoders.repeated_heads(), "z0", 0, *nodes)
    assert "paged_cache" not in inspected(model, tmp_path).info.rewrites


@pytest.mark.parametrize("shared", [2, 4])
def test_8_bit_logits_are_the_same_to_the_bit_alone_in_a_batch_and_recomputed(tmp_path, shared):
    subject = inspected(decoders.repeated_heads(shared), tmp_path)
    runner = built(CPU, subject, Recipe(("paged_cache", "static_cache"), "int8-rotated", cpu=True))
    tokens = np.random.default_rng(0).integers(96, size=70).tolist()

    def last_logits(prompt, *others):
        feeder = Feeder([*tokens[prompt:], 0])
        request = Request(tokens[:prompt], 71, feeder)
        for_decoder(runner, Steps.of(subject.info)).finish([*others, request])
        return feeder.rows[-1]

    stepped = last_logits(1)
    assert np.array_equal(last_logits(70), stepped)
    assert np.array_equal(last_logits(21, Request([3] * 9, 80), Request([4] * 40, 80)), stepped)
