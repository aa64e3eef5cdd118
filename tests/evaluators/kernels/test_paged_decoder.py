"""A whole decoder in kernels gives the model's own logits and cache, however its steps are cut."""

import json
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from routetune.configs.errors import ConfigError
from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.paged import building
from routetune.evaluators.errors import InputsRefused, RouteFailure
from routetune.evaluators.generation import opening
from routetune.evaluators.generation.request import Feeder, Request
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.passes.recipe import Recipe
from routetune.session import explaining
from support import decoders
from support.models import rel
from support.stacks import Stack, few_sizes

pytestmark = pytest.mark.slow
FORMS = {
    "qwen3 with a window": Stack(heads=4, depth=64, norms_heads=True, window=21),
    "gpt2": Stack(heads=2, is_gpt2=True),
}
WIDE_FORMS = [
    Stack(heads=16, shared=8, depth=128, norms_heads=True, width=256),
    Stack(heads=16, shared=1, depth=96),
    Stack(heads=14, shared=2, depth=64),
]


def recipe(precision="fp16", *others):
    return Recipe(("paged_decoder", *others), precision, "fp16", build_options={"kernels": "on"})


def inspected(model, context=80):
    Path("config.json").write_text(json.dumps({"max_position_embeddings": context}))
    return decoders.inspected(model, Path.cwd())


@pytest.fixture
def opened(bench, monkeypatch):
    if bench.cuda:
        few_sizes(monkeypatch.setattr)
        monkeypatch.setattr(gpu, "free_bytes", lambda device: 1 << 30)
    monkeypatch.setattr(opening, "_SLAB_BYTES", 1 << 15)

    @contextmanager
    def open(form, precision="fp16", context=80):
        subject = inspected(form.model(), context)
        with (
            closing(decoders.built(bench.backend, subject, recipe(precision))) as runner,
            closing(opening.for_decoder(runner, Steps.of(subject.info))) as scheduler,
        ):
            yield subject, runner, scheduler

    return open


def all_logits(subject, tokens):
    inputs = Steps.of(subject.info).inputs(np.array([tokens]))
    return Reference(subject.path).run(inputs)["logits"][0]


def assert_has_the_logits(subject, scheduler, lengths, new, tolerance=6e-3):
    texts = [np.random.default_rng(n).integers(90, size=n + new).tolist() for n in lengths]
    requests = [Request(each[:-new], len(each), Feeder(each[-new:])) for each in texts]
    scheduler.finish(requests)
    for text, request in zip(texts, requests, strict=True):
        expected = all_logits(subject, text[:-1])[-new:]
        assert rel(np.stack(request.sampler.rows), expected) < tolerance


@pytest.mark.parametrize("name", FORMS)
def test_its_logits_its_cache_and_its_answers_are_the_model_s(opened, name):
    with opened(FORMS[name]) as (subject, runner, scheduler):
        steps, reference = Steps.of(subject.info), Reference(subject.path)
        prompts = steps.inputs(np.arange(18).reshape(2, 9))
        step = steps.inputs(np.array([[3], [4]]), steps.next_cache(reference.run(prompts)), [9, 5])
        for inputs in (prompts, step):
            found = runner.infer(inputs)
            for output, expected in reference.run(inputs).items():
                assert rel(found[output], expected) < 6e-3
        assert_has_the_logits(subject, scheduler, [1, 15, 47, 30, 5], 4)
        greedy = [Request([5] * n, n + 6) for n in (1, 13, 33)]
        scheduler.finish(greedy)
        for each in greedy:
            logits = all_logits(subject, each.tokens[:-1])[-6:]
            assert (logits.max(1) - logits[range(6), each.tokens[-6:]]).max() < 0.02


@pytest.mark.gpu
@pytest.mark.parametrize("form", WIDE_FORMS)
@pytest.mark.parametrize("bench", ["gpu"], indirect=True)
def test_every_size_of_step_on_long_texts(opened, form):
    with opened(form, context=4096) as (subject, _, scheduler):
        assert scheduler.model.max_context == 4096
        for tokens in building.TOKENS:
            assert_has_the_logits(subject, scheduler, [tokens - 1], 2)
        for rows in building.ROWS:
            assert_has_the_logits(subject, scheduler, range(rows, 4 * rows, 3), 3)
        assert_has_the_logits(subject, scheduler, [2500, 9, 700], 18)


def test_reuse_sampling_and_a_nan_in_a_page_that_is_taken_over(opened):
    with opened(Stack()) as (subject, runner, scheduler):
        cache = Steps.of(subject.info).empty_cache(1, 47)
        scheduler.adopt(Request([1] * 48, 49, cached=47), {n: v + np.nan for n, v in cache.items()})
        scheduler.advance()
        assert_has_the_logits(subject, scheduler, [18], 2)
        drawn = Sampling(temperature=1, top_k=20, seed=3)
        scheduler.finish([first := Request([7] * 33, 39, drawn.sampler())])
        scheduler.finish([again := Request([7] * 33, 39, drawn.sampler()), Request([8], 4)])
        assert again.reused == 32 and again.tokens == first.tokens
        assert len(set(first.tokens[33:])) > 2
        layers = runner.layers(Steps.of(subject.info).inputs(np.array([[3]])), 0)
        assert ("q1", "k1", "v1") in [layer.nodes for layer in layers]
        with pytest.raises(InputsRefused, match="'input_ids' must be from 0 to 92"):
            runner.infer(Steps.of(subject.info).inputs(np.array([[93]])))


@pytest.mark.parametrize(
    ("bench", "precision", "tolerance"),
    [
        ("host", "int8-weights", 0.05),
        pytest.param("gpu", "int8-weights", 0.05, marks=pytest.mark.gpu),
        pytest.param("gpu", "int4-weights", 0.7, marks=pytest.mark.gpu),
    ],
    indirect=["bench"],
)
def test_fewer_bits(opened, precision, tolerance):
    with opened(Stack(layers=1), precision) as (subject, _, scheduler):
        assert_has_the_logits(subject, scheduler, [20], 3, tolerance)


def changed(model, name, op_type, *inputs, **constants):
    node = next(node for node in model.graph.node if node.name == name)
    node.CopyFrom(helper.make_node(op_type, inputs, node.output, name))
    model.graph.initializer.extend(numpy_helper.from_array(v, n) for n, v in constants.items())
    return model


@pytest.mark.parametrize(
    "change",
    [
        ("x1", "Add", "back0", "x0"),
        ("h0", "Add", "si0", "up0"),
        ("v1", "MatMul", "x1", "v1_w"),
    ],
)
def test_another_block_is_not_offered(change):
    assert "paged_decoder" in inspected(Stack().model()).info.rewrites
    assert "paged_decoder" not in inspected(changed(Stack().model(), *change)).info.rewrites


def test_a_mask_that_the_kernel_lacks_and_other_precisions_fail_the_route(on_host):
    biased = changed(Stack().model(), "mask", "Where", "seen", "bias", "low", bias=np.float32(2))
    with pytest.raises(RouteFailure, match="its attention has a bias"):
        decoders.built(on_host.backend, inspected(biased), recipe())
    with pytest.raises(RouteFailure, match=r"takes only precision=\[fp16\|int8-weights"):
        decoders.built(on_host.backend, inspected(Stack().model()), recipe("bf16"))
    with pytest.raises(RouteFailure, match="another rewrite hides"):
        decoders.built(on_host.backend, inspected(Stack().model()), recipe("fp16", "grouped_query"))


def test_explain_says_that_it_cannot_be_cut():
    with pytest.raises(ConfigError, match="Trial 3 has paged_decoder, which runs only the whole"):
        explaining.diagnoser(None, SimpleNamespace(id=3, recipe=recipe()), Path(), print)


@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_transformers_own_exports_are_matched(family, tmp_path):
    transformers = pytest.importorskip("transformers")
    from routetune.evaluators.checkpoints import causal, loading, subject

    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 50}
    grouped = {"num_key_value_heads": 1, "intermediate_size": 64} if family == "qwen3" else {}
    stated = transformers.AutoConfig.for_model(family, **sizes, **grouped)
    transformers.AutoModelForCausalLM.from_config(stated).save_pretrained(folder := tmp_path / "hf")
    model = loading.load(folder).requires_grad_(False)
    subject.write(causal.language_model(model, folder, tmp_path), exported := folder / "m.onnx")
    assert "paged_decoder" in inspected(onnx.load(exported)).info.rewrites
