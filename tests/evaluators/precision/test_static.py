"""Static int8 on a CPU, in the kernels that ONNX Runtime really runs."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from routetune.evaluators.backends.ort import portability
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.precision import integers
from routetune.evaluators.precision.channels import Channels
from routetune.evaluators.precision.repair import Suspect, repair, widened
from routetune.evaluators.recipe import Recipe
from routetune.evaluators.transform import find_suspects, transform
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
        return Recipe(**{"precision": "int8", "cpu": True, "fine_weights": True} | settings)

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


def test_the_bias_makes_up_for_what_rounded_weights_add_to_the_mean(tmp_path):
    text = "c = Conv(x, w) r = Relu(c) y = GlobalAveragePool(r)"
    model = build(signature(4, x=(2, 64, 24, 24)), text, w=normal(8, 64, 1, 1))
    case = Case(tmp_path, model, (2, 64, 24, 24), lambda x: 3 + x)
    assert case.error() < case.error(fine_weights=False) / 4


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
    assert (integers.scales(weight, 0, fine=True) < integers.scales(weight, 0, fine=False)).all()


def test_the_layer_that_adds_the_error_is_the_first_suspect_though_its_range_is_narrow(tmp_path):
    text = "a = MatMul(x, u) b = Mul(a, uneven) c = MatMul(b, v) y = MatMul(c, w)"
    weights = {"u": normal(16, 16) / 99, "v": 999 * normal(16, 16, seed=1) / UNEVEN[:, None]}
    model = build(signature(2, x=(64, 16)), text, **weights, w=normal(16, 16), uneven=UNEVEN)
    case = Case(tmp_path, model, (64, 16))
    assert find_suspects(case.path, case.recipe(), case.made)[0].name == "c"
    assert find_suspects(case.path, case.recipe(fine_weights=False), case.made)[0].name == "y"


def test_measured_suspects_take_one_bisection():
    suspects = [Suspect(str(n), 1, False, error=1.0) for n in range(64)]
    found = repair(suspects, lambda sets: [len(each) >= 20 for each in sets])
    assert (found.keep, found.builds) == (tuple(map(str, range(20))), 8)
    assert widened(suspects, found).keep == tuple(map(str, range(42)))
