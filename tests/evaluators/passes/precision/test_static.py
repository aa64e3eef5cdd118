"""Static int8 on a CPU, in the kernels that ONNX Runtime really runs."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from routetune.evaluators.backends.ort import portability
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.passes.calibration import patches
from routetune.evaluators.passes.calibration.channels import Channels
from routetune.evaluators.passes.precision import (
    biases,
    blocks,
    floors,
    integers,
    quantize,
    rounding,
)
from routetune.evaluators.passes.precision.repair import Suspect, repair, widened
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import find_suspects, transform
from support.models import build, normal, operators, rel, run, save, signature, workload

UNEVEN = np.geomspace(1, 1 / 200, 16).astype(np.float32)


class Case:
    """A model with samples of its own, and the error of its int8 engines on a fresh one."""

    def __init__(self, folder, model, shape, values=lambda x: x):
        self.folder, self.model = folder, model
        self.path = save(model, folder / "m.onnx")
        (folder / "inputs").mkdir()
        for seed in range(8):
            np.save(folder / "inputs" / f"{seed}.npy", values(normal(*shape, seed=seed)))
        self.made = workload(self.path, inputs=folder / "inputs", metric="rel")
        self.inputs = self.made.inputs(2)

    def recipe(self, **settings):
        return Recipe(**{"precision": "int8", "cpu": True} | settings)

    def graph(self, **settings):
        model = ir.to_proto(transform(self.path, self.recipe(**settings), self.made))
        onnx.checker.check_model(model, full_check=True)
        return model

    def engine(self, **settings):
        source = save(self.graph(**settings), self.folder / "q.onnx")
        OnnxRuntime("cpu").build(source, {}, (), self.folder / "e.onnx")
        return onnx.load(self.folder / "e.onnx")

    def error(self, **settings):
        found = run(self.engine(**settings), self.inputs)["y"]
        return rel(found, run(self.model, self.inputs)["y"])


def convolutions(first, second, group=1):
    return build(
        signature(4, x=(4, 8, 8, 8)),
        f"""a = Conv(x, u, b) r = Relu(a) c = Conv<group={group}, pads=[1,1,1,1]>(r, v)
        s = Add(c, r) t = Relu(s) y = Conv(t, w)""",
        u=normal(16, 8, 1, 1) * first[:, None, None, None],
        b=normal(16) * first,
        v=normal(16, 16 // group, 3, 3) / 12 * second,
        w=normal(4, 16, 1, 1) / first[:, None, None],
    )


@pytest.mark.parametrize("group", [1, 4])
def test_smoothing_between_convolutions_cuts_the_error_and_adds_no_operator(tmp_path, group):
    inputs_of = np.repeat(UNEVEN.reshape(group, -1), 16 // group, axis=0)
    second = (UNEVEN[:, None] / inputs_of)[..., None, None]
    case = Case(tmp_path, convolutions(UNEVEN, second, group), (4, 8, 8, 8))
    assert case.error(smoothing=True) < case.error() / 2
    assert sorted(operators(case.engine(smoothing=True))) == sorted(operators(case.engine()))


def test_smoothing_before_a_product_leaves_a_residual_sum_its_own_input(tmp_path):
    text = "m = MatMul(x, w) a = Add(m, b) y = Add(a, x)"
    model = build(signature(2, x=(64, 16)), text, w=normal(16, 16) / UNEVEN[:, None], b=normal(16))
    case = Case(tmp_path, model, (64, 16), lambda x: x * UNEVEN)
    assert case.error(smoothing=True) < case.error() / 2


def test_the_bias_makes_up_for_what_rounded_weights_add_to_the_mean(tmp_path, monkeypatch):
    text = "c = Conv(x, w) r = Relu(c) y = GlobalAveragePool(r)"
    model = build(signature(4, x=(2, 64, 24, 24)), text, w=normal(8, 64, 1, 1))
    case = Case(tmp_path, model, (2, 64, 24, 24), lambda x: 3 + x)
    corrected = case.error()
    monkeypatch.setattr(biases, "corrected", lambda layer, *_: layer)
    assert corrected < case.error() / 4


def smooth_images(noise):
    """As in a photo, neighbouring pixels and channels are much alike."""
    return noise[:, :1, :1, :1] + noise / 30


@pytest.mark.parametrize("smoothing", [False, True])
def test_rounding_errors_cancel_where_inputs_vary_together(tmp_path, monkeypatch, smoothing):
    """An edge detector's output is far smaller than its weights, so their errors stand out."""
    weight = normal(8, 16, 3, 3)
    weight -= weight.mean((1, 2, 3), keepdims=True)
    text = "a = Conv(x, u) c = Conv(a, w) y = GlobalAveragePool(c)"
    shape, uneven = (16, 16, 12, 12), np.linspace(1, 1 / 4, 16, dtype=np.float32)
    first = np.diag(uneven)[..., None, None]
    model = build(signature(4, x=shape), text, u=first, w=weight / uneven[:, None, None])
    case = Case(tmp_path, model, shape, smooth_images)
    compensated = case.error(smoothing=smoothing, keep=("a",))
    monkeypatch.setattr(rounding, "compensated", lambda steps, _: np.rint(steps))
    assert compensated < case.error(smoothing=smoothing, keep=("a",)) / 2


@pytest.mark.parametrize("seed", range(5))
def test_weights_that_make_up_for_others_still_cannot_overflow(seed):
    steps = 63.5 + normal(8, 5, 3, 3, seed=seed) / 10
    mixing = normal(45, 3, seed=seed)
    stored = rounding.compensated(steps, mixing @ mixing.T)
    assert not integers.can_overflow(stored, 0)
    assert np.abs(stored - steps).mean() < 1


@pytest.mark.parametrize("kernel", [(1, 1), (2, 3), (3,)])
def test_a_covariance_is_that_of_the_patches_that_the_filter_reads(kernel):
    """A filter's variance, worked out from it, is that of the layer's real output."""
    shape, weight = (6, 3, *(14 for _ in kernel)), normal(1, 3, *kernel)
    twos, ones = [2] * len(kernel), [1] * 2 * len(kernel)
    attributes = f"<strides={twos}, dilations={twos}, pads={ones}>" if max(kernel) > 1 else ""
    text = f"y = Conv{attributes}(x, w)"
    model = build(signature(len(shape), x=shape), text, w=weight)
    inputs = {"x": 5 + normal(*shape).cumsum(-1).cumsum(1)}
    (covariance,) = patches.covariances(ir.from_proto(model), [inputs], ()).values()
    variance = weight.ravel() @ covariance @ weight.ravel()
    assert variance == pytest.approx(run(model, inputs)["y"].var(), rel=1e-3)


def test_too_few_patches_give_no_covariance():
    model = build(signature(4, x=(1, 8, 4, 4)), "y = Conv(x, w)", w=normal(4, 8, 1, 1))
    assert not patches.covariances(ir.from_proto(model), [{"x": normal(1, 8, 4, 4)}], ())


def test_no_steps_go_on_a_branch_that_the_relu_after_its_sum_cuts_off(tmp_path, monkeypatch):
    text = """a = Conv(x, u) r = Relu(a) c = Conv(r, v, b) s = Add(c, r) t = Relu(s)
    y = Conv(t, w)"""
    weights = {name: normal(8, 8, 1, 1, seed=seed) / 3 for seed, name in enumerate("uvw")}
    model = build(signature(4, x=(4, 8, 8, 8)), text, **weights, b=[-500.0] + [0] * 7)
    case = Case(tmp_path, model, (4, 8, 8, 8))
    raised = case.error()
    monkeypatch.setattr(floors, "raised", lambda model, seen: seen)
    assert raised < case.error() / 4


def test_a_channel_that_one_sample_lit_up_is_a_warning_for_the_quiet_ones():
    highs = np.array([[9.0, 1, 0], [8, 1, 0], [8, 7, 0]])
    assert Channels(0 * highs, highs, highs).surprise == 6
    assert Channels(0 * highs[:1], highs[:1], highs[:1]).surprise == 9


@pytest.mark.parametrize("between", ["Relu", "MaxPool<kernel_shape=[2,2]>"])
def test_a_layer_kept_between_two_quantized_ones_really_runs_in_fp32(tmp_path, between):
    text = f"a = Conv(x, u) r = {between}(a) c = Conv(r, v) t = {between}(c) y = Conv(t, w)"
    weights = {name: normal(8, 8, 1, 1, seed=seed) for seed, name in enumerate("uvw")}
    case = Case(tmp_path, build(signature(4, x=(4, 8, 8, 8)), text, **weights), (4, 8, 8, 8))
    found = operators(case.engine(keep=("c",)))
    assert found.count("QLinearConv") == 1
    assert found.count("Conv") + found.count("FusedConv") == 2


def test_a_group_of_suspects_ends_where_a_residual_block_does():
    text = """a = Conv(x, w) b = Conv(a, w) c = Conv(b, w) d = Conv(a, w) s = Add(c, d)
    e = Conv(s, w) f = Conv(e, w) y = Conv(f, w)"""
    model = ir.from_proto(build(signature(4, x=(1, 2, 2, 2)), text, w=normal(2, 2, 1, 1)))
    nodes = [layer.node for layer in quantize.layers(model)]

    def groups(size):
        found = blocks.grouped(model.graph, nodes, size)
        return " ".join("".join(node.outputs[0].name for node in group) for group in found)

    assert groups(2) == "a bcd ef y"
    assert groups(1) == "a b c d e f y"


def test_a_dead_channel_keeps_its_bias(tmp_path):
    weight = normal(4, 4, 1, 1)
    weight[0] = 1e-9
    text = "c = Conv(x, w, b) y = Relu(c)"
    model = build(signature(4, x=(2, 4, 8, 8)), text, w=weight, b=[9.0, 0, 0, 0])
    assert Case(tmp_path, model, (2, 4, 8, 8)).error() < 0.02


def test_one_scale_for_all_weights_loses_the_small_channels(tmp_path):
    text = "m = MatMul(x, w) y = Div(m, uneven)"
    model = build(signature(2, x=(64, 16)), text, w=normal(16, 16) * UNEVEN, uneven=UNEVEN)
    case = Case(tmp_path, model, (64, 16))
    assert case.error(per_channel=False) > 5 * case.error()


def test_each_calibration_takes_its_own_range():
    highs = np.ones((4, 50))
    highs[0, 0] = 21
    seen = Channels(-2 * highs, highs, 0 * highs)
    found = [seen.range(method) for method in ("max", "average", "percentile")]
    assert found == [(-42, 21), (-12, 6), (-2, 1)]


@pytest.mark.parametrize("kernel", [(), (1, 1), (3, 3)])
@pytest.mark.parametrize("depth", [3, 32])
def test_the_largest_inputs_overflow_no_kernel(tmp_path, kernel, depth):
    """With every input at 255, a CPU without VNNI shows any two weights that sum too high."""
    shape = (2, depth, *(6 for _ in kernel))
    weight = np.abs(normal(8, depth, *kernel)) ** 2
    text = "c = Conv(x, w) y = Relu(c)" if kernel else "y = Gemm<transB=1>(x, w)"
    case = Case(
        tmp_path, build(signature(len(shape), x=shape), text, w=weight), shape, np.ones_like
    )
    assert case.error() < 0.005
    assert not portability.caveats(tmp_path / "e.onnx")
    assert (integers.scales(weight, 0) < np.abs(weight).reshape(8, -1).max(1) / 63).all()  # 7 bits.


def test_the_layer_that_adds_the_error_is_the_first_suspect_though_its_range_is_narrow(tmp_path):
    text = "a = MatMul(x, u) b = Mul(a, uneven) c = MatMul(b, v) y = MatMul(c, w)"
    weights = {"u": normal(16, 16) / 99, "v": 999 * normal(16, 16, seed=1) / UNEVEN[:, None]}
    model = build(signature(2, x=(64, 16)), text, **weights, w=normal(16, 16), uneven=UNEVEN)
    case = Case(tmp_path, model, (64, 16))
    assert find_suspects(case.path, case.recipe(), case.made)[0].name == "c"
    assert find_suspects(case.path, case.recipe(cpu=False), case.made)[0].name == "y"


def test_measured_suspects_take_one_bisection():
    suspects = [Suspect(str(n), 1, False, error=1.0) for n in range(64)]
    found = repair(suspects, lambda sets: [len(each) >= 20 for each in sets])
    assert (found.keep, found.builds) == (tuple(map(str, range(20))), 8)
    assert widened(suspects, found).keep == tuple(map(str, range(42)))


def test_layers_in_a_subgraph_are_grouped_too():
    text = """a = MatMul(x, w) c = Constant<value = bool {1}>()
    y = If(c) <then_branch = t () => (float[2,2] b) { b = MatMul(a, w) },
    else_branch = e () => (float[2,2] d) { d = MatMul(x, w) }>"""
    model = ir.from_proto(build(signature(2, x=(2, 2)), text, w=normal(2, 2)))
    nodes = [layer.node for layer in quantize.layers(model, nested=True)]
    assert len(nodes) == 3
    assert blocks.grouped(model.graph, nodes, 3) == [nodes]
