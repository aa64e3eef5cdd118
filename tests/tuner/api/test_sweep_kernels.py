"""From a sweep with kernels to its exports, on a GPU or on the CPU that plays one."""

from pathlib import Path

import pytest

import routetune
from routetune.api import self_test_checks
from routetune.evaluators.backends.steps.file import MAGIC
from routetune.evaluators.kernels import nvrtc
from routetune.evaluators.model.reference import Reference
from support import host_gpu
from support.decoders import PROMPTS, greedy
from support.host_gpu import backend
from support.models import build, mlp, normal, rel, run, save
from support.stacks import Stack

pytestmark = pytest.mark.slow


@pytest.fixture
def played(monkeypatch):
    host_gpu.install(monkeypatch)
    backend.install(monkeypatch)


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def anywhere(request):
    if request.param == "host":
        request.getfixturevalue("played")


def test_a_winner_with_kernels_ships_as_a_bundle_beside_one_plain_plan(played, full_finals):
    result = routetune.sweep(save(mlp(), Path("m.onnx")), "precision=fp16 kernels", jobs=1)
    assert result.winner.route == {"precision": "fp16", "kernels": "on"}
    assert not routetune.export(output="best.plan").read_bytes().startswith(MAGIC)
    inputs = {"x": normal(4, 32)}
    with routetune.load(routetune.export(output="best.tune", format="bundle")) as engine:
        assert rel(engine.run(inputs)["y"], run(mlp(), inputs)["y"]) < 3e-3


def test_a_trial_counts_the_plans_between_its_kernels(played):
    body = "a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) y = Abs(c)"
    model = build("(float[5,48] x) => (float[5,48] y)", body, w=normal(48, 48) / 7)
    result = routetune.sweep(save(model, Path("m.onnx")), "precision=fp16 kernels=on", jobs=1)
    assert [trial.plans for trial in result.trials] == [0, 2]


def test_the_self_test_runs_each_library_and_our_own_kernels(anywhere, tmp_path):
    bench = self_test_checks.Bench(tmp_path, None, "cuda")
    bench.sweep("precision=fp32", save(mlp(), tmp_path / "mlp.onnx").name, dim=None, jobs=1)
    assert self_test_checks.CHECKS["kernels"](bench).startswith(
        "cublas_products, cuda_depthwise, cuda_gates, cuda_norms, cudnn_attention pass"
    )


@pytest.mark.gpu
def test_a_paged_decoder_is_gated_and_its_bundle_compiles_nothing(monkeypatch):
    path = save(Stack(layers=1).model(), Path("m.onnx"))
    options = {"prompt_tokens": 6, "new_tokens": 4, "max_context": 60, "jobs": 1}
    trial = routetune.sweep(path, "precision=fp16 paged_decoder=on", **options).trials[-1]
    assert (
        trial.route == {"precision": "fp16", "paged_decoder": "on"} and trial.status == "eligible"
    )
    bundle = routetune.export(trial=trial.id, output="best.tune", format="bundle")
    monkeypatch.setattr(nvrtc, "compiled", None)
    with routetune.load(bundle) as engine:
        answers = engine.generate(PROMPTS, max_new_tokens=3)
        assert answers == [greedy(Reference(path), each, 3) for each in PROMPTS]
        options = {"max_new_tokens": 5, "temperature": 1, "seed": 1, "presence_penalty": 1}
        assert engine.generate(PROMPTS, **options)[3] == engine.generate(PROMPTS[3], **options)
