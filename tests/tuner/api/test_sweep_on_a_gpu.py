"""Sweeps that only a GPU can check, on whichever back end works there."""

from pathlib import Path

import numpy as np
import pytest

import routetune
from support import cases, skips
from support.last_logits import with_last_logits
from support.models import build, mlp, normal, save

pytestmark = pytest.mark.gpu


def swept(model, routes, **options):
    skips.unless_on_the_gpu(options.get("backend"))
    path = save(model, Path("m.onnx"))
    result = routetune.sweep(path, routes, device="cuda", search="full", jobs=2, **options)
    print(result.to_json()["backend"], result.notes)
    for trial in result.to_json()["trials"]:
        shown = ("route", "status", "reason", "loss", "latency_ms", "throughput_qps", "notes")
        print(*(trial.get(key) for key in shown), trial.get("memory_bytes"))
    return result


def statuses(result):
    return [trial.status for trial in result.trials]


def test_dynamic_shapes_with_and_without_a_graph():
    profiles = ["N=1", "N=2,8,64"]
    result = swept(mlp("N"), "precision=fp16 cuda_graph", profile=profiles)
    assert statuses(result) == ["eligible"] * 3
    routetune.export(output="best.tune", format="bundle")
    x = normal(64, 32)
    with routetune.load("best.tune") as engine:
        whole = engine.run({"x": x})["y"]
        for rows in (1, 5, 64, 5):
            np.testing.assert_allclose(engine.run({"x": x[:rows]})["y"], whole[:rows], atol=0.02)


def test_streams_and_batches():
    result = swept(mlp("N"), "streams=[1|4] batch=[1|8]", dim="N=1,1,8", objective="throughput")
    assert statuses(result) == ["eligible"] * 4


def test_an_engine_that_cannot_be_a_cuda_graph_runs_without_one():
    model = build("(float[64] x) => (int64[1,?] y)", "p = Relu(x) y = NonZero(p)")
    result = swept(model, "cuda_graph=on", backend="onnxruntime")
    assert statuses(result) == ["eligible"]
    assert "ran without one" in str(result.to_json())


def test_a_bound_on_memory_refuses_the_larger_engine():
    """What lies between the two products takes 1 GiB in fp32, and half of that in fp16."""
    model = build(
        "(float[32768,16] x) => (float[32768,16] y)",
        "a = MatMul(x, w) b = Relu(a) y = MatMul(b, v)",
        w=normal(16, 8192) / 4,
        v=normal(8192, 16) / 90,
    )
    result = swept(model, "precision=fp16", max_memory="1000MiB")
    assert statuses(result) == ["failed", "eligible"]
    assert "--max-memory" in result.baseline.reason


def test_pack_qkv_with_an_open_sequence_length():
    body = "".join(
        f"{p} = MatMul(x, w{p}) r{p} = Reshape({p}, heads) t{p} = Transpose<perm=[0,2,1,3]>(r{p}) "
        for p in "qkv"
    )
    model = build(
        "(float[N,T,64] x) => (float[N,4,T,16] y)",
        f"{body} kt = Transpose<perm=[0,1,3,2]>(tk) s = MatMul(tq, kt) a = Softmax(s) "
        "y = MatMul(a, tv)",
        heads=[0, 0, 4, 16],
        **{f"w{p}": normal(64, 64, seed=n) / 16 for n, p in enumerate("qkv")},
    )
    result = swept(model, "pack_qkv=on precision=[fp32|fp16]", dim="N=1,2,4 T=3,32,80")
    assert statuses(result) == ["eligible"] * 3


def test_matvec_outside_a_decoder():
    assert statuses(swept(mlp(1), "matvec=on precision=[fp32|fp16]")) == ["eligible"] * 3


def test_a_decoder_that_keeps_only_its_last_logits():
    model = with_last_logits(cases.decoder())
    result = swept(model, "cuda_graph=on", prompt_tokens=12, new_tokens=8)
    assert statuses(result) == ["eligible"]
