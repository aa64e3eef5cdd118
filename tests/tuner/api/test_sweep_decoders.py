"""Language model decoders with a cache."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import routetune
from routetune.api.export import write_out
from routetune.api.result import WORKDIR
from routetune.configs.errors import ConfigError
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.model import files
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from support import cases, decoders, models
from support.case_files import prepared
from support.cli import ON_CPU, tune, unwrapped
from support.last_logits import with_last_logits
from support.models import run, save

CPU = {"backend": "onnxruntime", "device": "cpu"}
RTX = TensorRT("tensorrt-rtx", "cuda:0")


@pytest.fixture
def decoder(tmp_path):
    path = save(cases.decoder(), tmp_path / "m.onnx")
    return path, models.workload(path, prompt_tokens=12, new_tokens=8)


def test_a_decoder_is_gated_on_its_own_cache(decoder):
    model, made = cases.decoder(), decoder[1]

    def spoilt(inputs):
        outputs = run(model, inputs)
        return outputs | {"present.0.key": -outputs["present.0.key"]}

    assert models.gated(lambda inputs: run(model, inputs), made)[1].losses == {"top1": 0, "kl": 0}
    passes, accuracy = models.gated(spoilt, made)
    assert not passes
    assert min(accuracy.losses.values()) > 0.01


def test_a_decoder_that_keeps_only_its_last_logits(tmp_path):
    model = with_last_logits(cases.decoder())
    made = models.workload(save(model, tmp_path / "m.onnx"), prompt_tokens=12, new_tokens=8)
    assert made.reference(0)["logits"].shape == (1, 1, 96)
    assert models.gated(lambda inputs: run(model, inputs), made)[0]
    pytest.importorskip("tensorrt_rtx")
    TensorRT("tensorrt-rtx", "cuda:0").build(Path("m.onnx"), {}, made.info.profiles, Path("plan"))


@pytest.mark.parametrize(("bits", "low", "high"), [(8, 1e-4, 0.02), (4, 0.02, 0.3)])
@pytest.mark.parametrize("cpu", [True, False])
def test_weight_only_precisions(decoder, bits, low, high, cpu):
    path, made = decoder
    model = transform(path, Recipe(precision=f"int{bits}-weights", cpu=cpu), made)
    assert f"INT{bits}" in {value.dtype.name for value in model.graph.initializers.values()}
    logits = run(ir.to_proto(model), made.inputs(0))["logits"]
    assert low < models.rel(logits, made.reference(0)["logits"]) < high
    if not cpu:
        pytest.importorskip("tensorrt_rtx")
        recipe = Recipe(precision=f"int{bits}-weights", float_base="fp16")
        files.save(transform(path, recipe, made), Path("q.onnx"))
        TensorRT("tensorrt-rtx", "cuda:0").build(
            Path("q.onnx"), {}, made.info.profiles, Path("plan")
        )


def test_a_decoder_is_reported_in_tokens(decoder):
    np.savez("prompt.npz", input_ids=[[5, 6, 7, 8]])
    given = ("--inputs", "prompt.npz", "--new-tokens", 8, "--routes", "precision=int4-weights")
    shown = tune("sweep", decoder[0], *given, *ON_CPU).stdout
    assert "tokens/s" in shown
    assert "--format bundle" in shown
    for part in ("prompt of 4", "top1 < 0.1, kl < 0.005", "decode (weight 7)"):
        assert part in unwrapped("show")


def test_an_export_gives_the_range_of_the_whole_cache_once(tmp_path):
    path = save(decoders.grouped_query(), tmp_path / "m.onnx")
    routetune.sweep(path, "threads=1", prompt_tokens=4, new_tokens=4, **CPU)
    exported = tune("export", "--format", "bundle", "-o", "model.bundle").stdout.splitlines()
    [of_the_cache] = [line for line in exported if line.startswith("It was gated with 'past")]
    assert ".0.key" in of_the_cache
    assert ".0.value" in of_the_cache


def test_batch_is_searched_under_a_bound_for_each_token(sweep, mlp):
    save(cases.decoder(), mlp)
    routes = "batch=2 micros=9000 + batch=4 second=2 + batch=8 second=3"
    options = {"dim": "batch_size=1,1,8", "prompt_tokens": 4, "new_tokens": 8}
    document = sweep(routes, objective="throughput", max_latency="2.5ms", **options).to_json()
    winner = document["trials"][document["winner"]]
    assert (winner["first_token_ms"], winner["tokens_per_s"]) == (1, pytest.approx(2000))
    assert "over --max-latency" in document["trials"][3]["reason"]


@pytest.mark.parametrize("precision", ["fp16", "int8-weights"])
def test_tensorrt_builds_both_profiles_of_a_decoder(precision):
    pytest.importorskip("tensorrt_rtx")
    path, made = prepared("decoder")
    files.save(transform(path, Recipe((), precision, float_base="fp16"), made), Path("m.onnx"))
    RTX.build(Path("m.onnx"), {}, made.info.profiles, plan := Path("m.plan"))
    assert plan.read_bytes()


def test_only_a_bundle_takes_a_winner_whose_inputs_differ(tmp_path, monkeypatch):
    path = save(decoders.grouped_query(), tmp_path / "m.onnx")
    texts = [tmp_path / f"{n}.npz" for n in range(2)]
    for length, text in zip((30, 9), texts, strict=True):
        np.savez(
            text, input_ids=[[length, *decoders.greedy(Reference(path), [length], length - 1)]]
        )
    options = {"inputs": texts, "score": "perplexity", "new_tokens": 4, "keep_engines": True, **CPU}
    result = routetune.sweep(path, "static_cache=on", **options)
    plain, static = result.trials
    assert static.status == "eligible"
    assert static.score == pytest.approx(plain.score, rel=1e-4)
    monkeypatch.setattr("routetune.api.export.winner_of", lambda record, trials: trials[1])

    def exported(format, trial=None):
        return write_out(None, tmp_path / f"{format}{trial}", format, trial, WORKDIR)

    assert "--format bundle" in exported("engine")["caveats"][0]
    assert "write_indices" not in {
        each.name for each in onnx.load(tmp_path / "engineNone").graph.input
    }
    assert "in place" in exported("onnx", 1)["caveats"][0]
    with pytest.raises(ConfigError, match="Triton cannot"):
        exported("triton", 1)
    assert exported("bundle")["trial"] == 1
    with routetune.load(tmp_path / "bundleNone") as engine:
        answer = engine.generate([1, 2], max_new_tokens=9)
    assert answer == decoders.greedy(Reference(path), [1, 2], 9)
