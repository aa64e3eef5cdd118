"""An engine that updates its cache in place still is the model, call by call and in the loop."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

from routetune.evaluators.backends.catalog import catalog
from routetune.evaluators.backends.ort.backend import create as onnxruntime
from routetune.evaluators.backends.trt.backend import create as tensorrt
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.generation.opening import for_decoder
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.expression import parse
from support import decoders, models
from support.decoders import CPU, PROMPTS, assert_is_the_model, built, inspected, rewritten

STATIC = ("one_branch", "static_cache")


def with_tail(op_type, *constants):
    model = decoders.grouped_query()
    model.graph.node[-1].output[0] = "raw"
    names = [f"tail{n}" for n in range(len(constants))]
    model.graph.initializer.extend(map(numpy_helper.from_array, constants, names))
    model.graph.node.append(helper.make_node(op_type, ["raw", *names], ["logits"], "tail"))
    return model


@pytest.mark.parametrize(
    "make",
    [
        decoders.masked_by_position,
        decoders.repeated_heads,
        lambda: with_tail("Add", models.normal(decoders.VOCABULARY)),
        lambda: with_tail("LogSoftmax"),
    ],
)
def test_on_the_cpu(tmp_path, make):
    subject = inspected(make(), tmp_path)
    assert "static_cache" in subject.info.rewrites
    runner = built(CPU, subject, Recipe(STATIC, cpu=True))
    assert runner.static_cache.capacity is None
    assert_is_the_model(runner, subject, 1e-4)


def test_a_gpu_s_cache_has_one_length_and_the_type_that_is_computed_in(tmp_path):
    subject = inspected(decoders.repeated_heads(), tmp_path, dim="batch_size=1,1,3")
    runner = built(CPU, subject, Recipe(STATIC, "fp16"))
    assert runner.static_cache.capacity == 128
    assert set(runner.static_cache.dtypes.values()) == {np.dtype(np.float16)}
    assert_is_the_model(runner, subject, 0.05)


def test_an_older_engine_whose_values_are_transposed_still_generates(tmp_path):
    """The file is this model under fp16, `static_cache` and the former `step_attention`."""
    subject = inspected(decoders.repeated_heads(), tmp_path, dim="batch_size=1,1,3")
    older = Path(__file__).parents[3] / "data" / "step_attention.onnx"
    CPU.build(older, {}, subject.info.profiles, tmp_path / "engine")
    runner = CPU.open(tmp_path / "engine", {}, tmp_path / "cache")
    assert len(runner.static_cache.transposed) == 2
    assert_is_the_model(runner, subject, 0.05)


def test_a_stored_sweep_may_name_a_rewrite_that_is_gone(tmp_path):
    subject = inspected(decoders.repeated_heads(), tmp_path)
    stored = replace(subject.info, rewrites={**subject.info.rewrites, "step_attention": ""})
    machine = CPU.describe()
    assert "no longer" in catalog(CPU, machine, stored).refusals["step_attention"]
    assert parse("step_attention static_cache", catalog(CPU, machine, stored, keep_refused=True))
    with pytest.raises(RouteFailure, match="no rewrite step_attention"):
        rewritten(subject, Recipe(("step_attention",)))


def test_short_prompts_share_a_prefill_on_a_gpu(tmp_path):
    subject = inspected(decoders.repeated_heads(), tmp_path, dim="batch_size=1,1,4")
    loop = for_decoder(built(CPU, subject, Recipe(STATIC)), Steps.of(subject.info))
    requests = [Request(list(prompt), 40) for prompt in PROMPTS]
    for request in requests:
        loop.submit(request)
    loop.advance()
    reference = Reference(subject.path)
    expected = [prompt + decoders.greedy(reference, prompt, 1) for prompt in PROMPTS[:3]]
    assert [each.tokens for each in requests] == expected + PROMPTS[3:]


def test_the_output_layer_sees_only_the_positions_asked_for(tmp_path):
    subject = inspected(with_tail("Tanh"), tmp_path)
    graph = rewritten(subject, Recipe(STATIC, cpu=True)).graph
    indices = next(each for each in graph.inputs if each.name == "logits_indices")
    (picked,) = (node for node in indices.consumers() if node.op_type == "Gather")
    (joined,) = picked.successors()
    assert [node.op_type for node in joined.successors()] == ["MatMul"]


def test_a_window_that_counts_slots_is_not_offered_it(tmp_path):
    info = inspected(decoders.with_window(decoders.grouped_query()), tmp_path).info
    assert info.decoder.takes_padding
    assert "static_cache" not in info.rewrites


def test_tensorrt_builds_it(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    subject = inspected(decoders.repeated_heads(), tmp_path)
    model = tmp_path / "static.onnx"
    decoders.save(rewritten(subject, Recipe(STATIC, "fp16")), model)
    tensorrt("tensorrt-rtx", "cuda:0", ()).build(model, {}, subject.info.profiles, tmp_path / "e")
    assert (tmp_path / "e").stat().st_size


def test_tensorrt_builds_a_merged_decoder_once_it_is_folded(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    backend, subject = (
        tensorrt("tensorrt-rtx", "cuda:0", ()),
        inspected(decoders.merged(), tmp_path),
    )
    folded = rewritten(subject, Recipe(backend.fusion("fold", backend.describe()).rewrites))
    decoders.save(folded, model := tmp_path / "folded.onnx")
    backend.build(model, {}, subject.info.profiles, tmp_path / "e")
    assert (tmp_path / "e").stat().st_size


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "recipe", "dim", "tolerance"),
    [
        ("tensorrt-rtx", Recipe(STATIC, "fp16"), "batch_size=1", 0.05),
        ("tensorrt-rtx", Recipe(STATIC, "bf16"), "batch_size=2", 0.5),
        ("tensorrt-rtx", Recipe(STATIC), "batch_size=1,1,4", 0.02),
        ("onnxruntime", Recipe(STATIC, "fp16"), "batch_size=1,1,4", 0.05),
        ("onnxruntime", Recipe(), "batch_size=1,1,4", 0.05),
    ],
)
def test_on_a_gpu(tmp_path, name, recipe, dim, tolerance):
    subject = inspected(decoders.repeated_heads(), tmp_path, dim=dim)
    backend = (onnxruntime if name == "onnxruntime" else tensorrt)(name, "cuda:0", ())
    if problem := backend.probe().problem:
        pytest.skip(problem)
    runner = built(backend, subject, recipe)
    assert_is_the_model(runner, subject, tolerance)
    sampling = Sampling(0.8, top_k=20, top_p=0.9, seed=1)
    on_host = sampling.sampler()
    samplers = sampling.sampler(), lambda logits: on_host(logits)
    requests = [Request([1, 2], 30, sampler) for sampler in samplers]
    loop = for_decoder(runner, Steps.of(subject.info))
    for request in requests:
        loop.finish([request])
    loop.close()
    runner.close()
    assert requests[0].tokens == requests[1].tokens
