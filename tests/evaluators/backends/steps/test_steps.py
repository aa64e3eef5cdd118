"""Whole engines of steps. What each kernel computes is tested in evaluators/kernels."""

import subprocess
import sys

import numpy as np
import pytest

from routetune.evaluators import backends
from routetune.evaluators.backends.kernel_cache import TENSORRT, KernelCache
from routetune.evaluators.backends.steps.device import Gpu
from routetune.evaluators.backends.steps.file import MAGIC, Plan, Steps, plan_count
from routetune.evaluators.backends.trt.loaded_plan import LoadedPlan
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels import nvrtc
from support.models import build, normal, rel, run, signature
from support.steps import CACHE, ENGINE, MODEL, Bench, inputs_for, kinds, marked

KERNELS = "cublas_products", "cuda_norms"


def blocks(count=3):
    """Each has a Softsign, which no kernel takes."""
    body = "".join(
        f"""n{i} = LayerNormalization(h{i}, gain) a{i} = MatMul(n{i}, w{i}) s{i} = Softsign(a{i})
        b{i} = MatMul(s{i}, w{i}) h{i + 1} = Add(b{i}, h{i}) """
        for i in range(count)
    )
    weights = {f"w{i}": normal(48, 48, seed=i) / 7 for i in range(count)}
    body = f"h0 = Abs(x) {body} y = Abs(h{count})"
    return build(signature(2, x=(5, 48)), body, gain=normal(48), **weights)


@pytest.mark.slow
def test_repeated_blocks_share_a_plan_and_their_memory(bench):
    one, three = (bench.agrees(blocks(count), *KERNELS) for count in (2, 4))
    assert kinds(three) == f"Plan {'Norm Product Plan Product ' * 4}Plan"
    assert [step.number for step in three.steps if isinstance(step, Plan)] == [0, 1, 1, 1, 1, 2]
    assert three.memory_bytes == one.memory_bytes
    assert plan_count(ENGINE) == 3
    ENGINE.write_bytes(ENGINE.read_bytes()[:100])
    assert plan_count(ENGINE) == 0


@pytest.mark.slow
def test_blocks_with_other_weights_share_a_plan_and_its_context(bench, monkeypatch):
    made, make = [], LoadedPlan.new_context
    monkeypatch.setattr(LoadedPlan, "new_context", lambda plan: made.append(plan) or make(plan))
    steps = bench.agrees(blocks(4), "cuda_norms")
    assert [step.number for step in steps.steps if isinstance(step, Plan)] == [0, 1, 1, 1, 2]
    assert len(made) == 3


@pytest.mark.slow
def test_pieces_that_differ_in_a_constant_or_in_order_do_not_share(on_host):
    body = """a = MatMul(x, w) b = Max(a, two) c = MatMul(b, w) d = Max(c, three) e = MatMul(d, w)
    f = Min(e, two) g = MatMul(f, w) h = Min(two, g) y = MatMul(h, w)"""
    model = build(signature(2, x=(5, 48)), body, w=normal(48, 48) / 7, two=2.0, three=3.0)
    assert len(on_host.agrees(model, "cublas_products").plans) == 4


@pytest.mark.slow
def test_values_cross_cuts_to_outputs_and_into_branches(on_host):
    model = build(
        "(float[5,48] x, bool flag, float[2] unused) "
        "=> (float[5,48] y, float[5,48] n, float[5,24] z)",
        """early = Abs(x) left, right = Split<axis=1>(early) n = LayerNormalization(early, gain)
        a = MatMul(n, w) z = Neg(right)
        y = If(flag) <then_branch = g () => (float[5,48] t) { t = Sub(a, early) },
                      else_branch = h () => (float[5,48] e) { e = Mul(a, n) }>""",
        gain=normal(48),
        w=normal(48, 48) / 7,
    )
    for flag in (True, False):
        steps = on_host.agrees(model, *KERNELS, flag=np.array(flag))
        assert kinds(steps) == "Plan Norm Product Plan"


@pytest.mark.slow
def test_each_call_has_its_own_answer_on_any_stream(bench):
    model = blocks()
    bench.build(model, *KERNELS)
    with bench.open(streams="2") as runner:
        runner.bind(inputs_for(model))
        assert len(runner.time(4).latencies_ms) == 4
        for seed in range(3):
            inputs = {"x": normal(5, 48, seed=seed)}
            assert rel(runner.infer(inputs)["y"], run(model, inputs)["y"]) < 3e-3
        with pytest.raises(RouteFailure, match="could not take a shape"):
            runner.infer({"x": normal(4, 48)})


@pytest.mark.slow
def test_a_second_load_compiles_and_times_nothing(bench, monkeypatch):
    bench.agrees(blocks(), *KERNELS)
    saved = CACHE.read_bytes()
    monkeypatch.delattr(nvrtc, "compiled")
    monkeypatch.delattr(Gpu, "fastest")
    bench.agrees(blocks(), *KERNELS)
    assert len(CACHE.read_bytes()) == len(saved)


@pytest.mark.slow
def test_plans_add_to_one_runtime_cache_which_a_plain_plan_can_take_over(on_host):
    on_host.agrees(blocks(), *KERNELS)
    assert KernelCache(CACHE).get(TENSORRT) == b"Abs Cast Softsign"
    on_host.backend.build(MODEL, {}, [], ENGINE)
    for lent in (True, False):
        with on_host.open() as runner:
            runner.bind(inputs_for(blocks()))
        compiled = KernelCache(CACHE).get(TENSORRT)
        assert compiled == b"Abs Add Cast LayerNormalization MatMul Softsign"
        assert (CACHE.read_bytes() == compiled) != lent
        CACHE.unlink()


@pytest.mark.slow
def test_a_cache_that_is_cut_off_is_made_again(on_host):
    on_host.agrees(blocks(), *KERNELS)
    whole = CACHE.read_bytes()
    CACHE.write_bytes(whole[:-9])
    on_host.agrees(blocks(), *KERNELS)
    assert len(CACHE.read_bytes()) == len(whole)


@pytest.mark.slow
def test_a_profile_names_each_kernel_s_nodes(bench, tmp_path):
    model = blocks(1)
    profile = marked(model, *KERNELS)
    layers = bench.backend.layers(
        MODEL, {"kernels": "on"}, [profile], inputs_for(model), 0, tmp_path
    )
    ours = [layer for layer in layers if " kernel " in layer.name]
    assert [layer.nodes for layer in ours] == [("n0",), ("a0",), ("b0", "h1")]
    assert len(layers) > len(ours) and all(layer.time_ms > 0 for layer in ours)


def test_tensorrt_builds_the_same_steps_each_time():
    real = Bench(backends.named("tensorrt-rtx"))
    steps = real.build(blocks(), *KERNELS)
    assert len(steps.plans) == 3
    assert real.build(blocks(), *KERNELS) == steps
    assert "[kernels]" in real.backend.engine_needs(ENGINE, {})[0]


@pytest.mark.slow
def test_a_model_with_no_marked_region_is_one_plan(on_host):
    on_host.backend.build(MODEL, {"kernels": "on"}, [marked(blocks())], ENGINE)
    assert not ENGINE.read_bytes().startswith(MAGIC)


@pytest.mark.slow
def test_a_step_of_a_newer_release_is_refused(on_host):
    on_host.build(blocks(), *KERNELS)
    with pytest.raises(RouteFailure, match="Upgrade routetune"):
        Steps.decoded(ENGINE.read_bytes().replace(b"\xa4Norm", b"\xa4Newt"))


def test_running_steps_imports_no_pass_and_no_library_before_its_kernel():
    modules = (f"routetune.evaluators.backends.trt.{name}" for name in ("backend", "runner"))
    command = [sys.executable, "-c", f"import sys, {', '.join(modules)}; print(*sys.modules)"]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert Steps.__module__ in loaded
    assert not loaded & {"routetune.evaluators.passes", "onnx_ir", "cudnn", "nvmath", "torch"}
