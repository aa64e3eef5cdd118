"""Builds and runs engines with kernels, on a GPU or on the CPU that plays one."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from routetune.evaluators import backends
from routetune.evaluators.backends.steps.file import Steps
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes import sites, transform
from routetune.evaluators.passes.base import Context
from routetune.evaluators.passes.recipe import Recipe
from support import host_gpu
from support.models import normal, rel, run

MODEL, ENGINE, CACHE = Path("marked.onnx"), Path("engine"), Path("cache")


def inputs_for(model, **given):
    dims = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    shapes = {name: [dim.dim_value for dim in shape] for name, shape in dims.items()}
    return {name: normal(*shape, seed=ord(name[0])) for name, shape in shapes.items()} | given


def marked(model, *rewrites, precision="fp16"):
    """Write the model with these rewrites and this precision, and return its profile."""
    shapes = {name: array.shape for name, array in inputs_for(model).items()}
    recipe = Recipe(rewrites, precision, "fp16", opset=19 if precision != "fp16" else 0)
    context = Context(Profile(shapes, shapes, shapes), recipe=recipe)
    result = sites.apply(
        ir.from_proto(onnx.load_from_string(model.SerializeToString())), rewrites, context
    )
    transform.convert(result, context)
    ir.save(result, MODEL)
    return context.profile


def kinds(steps):
    return " ".join(type(step).__name__ for step in steps.steps)


@dataclass
class Bench:
    backend: object
    cuda: object = None
    """The driver that the CPU plays. None on a GPU."""

    def build(self, model, *rewrites, precision="fp16"):
        profile = marked(model, *rewrites, precision=precision)
        self.backend.build(MODEL, {"kernels": "on"}, [profile], ENGINE)
        return Steps.decoded(ENGINE.read_bytes())

    def open(self, **options):
        return closing(self.backend.open(ENGINE, options, CACHE))

    def agrees(self, model, *rewrites, precision="fp16", tolerance=3e-3, **given):
        """Assert that the steps give the model's outputs, as one CUDA graph. Return them."""
        steps = self.build(model, *rewrites, precision=precision)
        inputs = inputs_for(model, **given)
        with self.open() as runner:
            outputs = runner.infer_as_timed(inputs)
            assert runner.notes == []
        for name, expected in run(model, inputs).items():
            assert rel(outputs[name].astype(np.float32), expected) < tolerance
        return steps


@pytest.fixture
def on_host(monkeypatch):
    bench = Bench(*host_gpu.install(monkeypatch))
    yield bench
    assert bench.cuda.allocations == {}


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def bench(request):
    if request.param == "host":
        return request.getfixturevalue("on_host")
    options = (each for each in backends.candidates(device="cuda:0") if each.takes_kernels)
    return Bench(next(each for each in options if not each.describe().problem))
