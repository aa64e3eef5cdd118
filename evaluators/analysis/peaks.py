"""Measures what a runtime can do at best on its device: a large product, and a large copy."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx_ir as ir

from routetune.evaluators.analysis import precisions
from routetune.evaluators.analysis.roofline import COPY_STEP, Copy
from routetune.evaluators.backends import timing, watch
from routetune.evaluators.backends.base import Backend
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.model import files, normalize
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.passes.recipe import Recipe

_WINDOW = timing.Window(warm_up_ms=20, timed_ms=100, least_calls=5)
# The side of the square matrices, and how many products follow each other. Several in a row make
# the casts at the two ends count for little. On a CPU, the large one keeps many cores busy, and
# the small one can end before another program interrupts it.
_CPU_PRODUCTS = ((256, 2), (768, 2))
_GPU_PRODUCTS = ((4096, 8),)
_COPY_COLUMNS = 1 << 14  # With 8 rows of floats in and out, a copy moves 1 MiB.
_FEWEST_ROWS = 8
# The largest moves 256 MiB on a CPU and 1 GiB on a GPU, far more than their caches hold.
_CPU_COPIES, _GPU_COPIES = 5, 6


def operations_per_s(backend: Backend, gpu_uuid: str | None, precision: str) -> float:
    """The rate of matrix products in a precision, built just as a route's would be."""
    on_cpu = backend.device == "cpu"
    recipe = Recipe(precision=precision, cpu=on_cpu)
    sizes = _CPU_PRODUCTS if on_cpu else _GPU_PRODUCTS
    return max(_product_rate(backend, gpu_uuid, recipe, *size) for size in sizes)


def _product_rate(
    backend: Backend, gpu_uuid: str | None, recipe: Recipe, side: int, count: int
) -> float:
    matrix = np.random.default_rng(0).standard_normal((side, side), np.float32)
    model = _products(matrix * np.float32((2 / side) ** 0.5), count)
    precisions.convert(model, recipe)
    with _opened(backend, gpu_uuid, model, ()) as runner:
        return 2 * side**3 * count / _best_s(runner, gpu_uuid, matrix)


def copies(backend: Backend, gpu_uuid: str | None) -> list[Copy]:
    """The rate of an elementwise kernel at each of several sizes."""
    count = _CPU_COPIES if backend.device == "cpu" else _GPU_COPIES
    shapes = [(_FEWEST_ROWS * COPY_STEP**step, _COPY_COLUMNS) for step in range(count)]
    # A runtime would do away with a plain Identity.
    model = _model(f"rows, {_COPY_COLUMNS}", "y = Neg(x)")
    profile = Profile({"x": shapes[0]}, {"x": shapes[-1]}, {"x": shapes[-1]})
    measured = []
    with _opened(backend, gpu_uuid, model, [profile]) as runner:
        for shape in shapes:
            data = np.ones(shape, np.float32)
            measured.append(
                Copy(2 * data.nbytes, 2 * data.nbytes / _best_s(runner, gpu_uuid, data))
            )
    return measured


def _products(weights: Array, count: int) -> ir.Model:
    """A Relu between each two keeps the runtime from multiplying the weights together first."""
    values = ["x", *(f"positive_{number}" for number in range(1, count)), "y"]
    nodes = (f"{a}_w = MatMul({a}, w) {b} = Relu({a}_w)" for a, b in pairwise(values))
    return _model(f"{len(weights)}, {len(weights)}", " ".join(nodes), ir.Tensor(weights, name="w"))


def _model(shape: str, nodes: str, *weights: ir.Tensor[Array]) -> ir.Model:
    """A model from x to y, both of this shape. The shape and the nodes are in ONNX's text form."""
    graph = f"peak (float[{shape}] x) => (float[{shape}] y) {{{nodes}}}"
    model = ir.from_onnx_text(f'<ir_version: 10, opset_import: ["": 21]> {graph}', weights)
    normalize.standardize(model)
    normalize.infer_shapes(model)
    return model


@contextmanager
def _opened(
    backend: Backend, gpu_uuid: str | None, model: ir.Model, profiles: Sequence[Profile]
) -> Iterator[Runner]:
    with tempfile.TemporaryDirectory() as folder:
        source, engine = Path(folder, "model.onnx"), Path(folder, "engine")
        files.save(model, source)
        with watch.build_lock(backend, gpu_uuid):
            backend.build(source, {}, profiles, engine)
        with closing(backend.open(engine, {}, Path(folder, "cache"))) as runner:
            yield runner


def _best_s(runner: Runner, gpu_uuid: str | None, x: Array) -> float:
    """A peak is the best call, since whatever disturbs one only slows it."""
    with watch.gpu_lock(gpu_uuid, exclusive=False):
        runner.bind({"x": x})
    with watch.gpu_lock(gpu_uuid, exclusive=True):
        return min(timing.measure(runner, _WINDOW).latencies_ms) / 1000
