"""A decoder's engine on the CPU computes only the logits that generation needs."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from routetune.configs.settings import make_settings
from routetune.evaluators.backends.ort import last_logits
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.tasks.inspection import inspect
from support import decoders, models


def test_the_loop_s_call_keeps_one_position_and_run_keeps_all():
    path = models.save(model := decoders.grouped_query(), Path("m.onnx"))
    info = inspect(make_settings(None, {"model": path, "prompt_tokens": 4, "new_tokens": 4}))
    backend = OnnxRuntime("cpu")
    backend.build(path, {}, info.profiles, Path("engine"))
    onnx.checker.check_model(onnx.load("engine", format="protobuf"))
    runner = backend.open(Path("engine"), {}, Path("cache"))
    inputs = Steps.of(info).inputs(np.array([[1, 2, 3], [4, 5, 6]]))
    expected = models.run(model, inputs)["logits"]
    assert (
        models.rel(
            runner.infer(inputs | {"num_logits_to_keep": np.array(1)})["logits"], expected[:, -1:]
        )
        < 1e-5
    )
    assert models.rel(runner.infer_as_timed(inputs)["logits"], expected) < 1e-5


@pytest.mark.parametrize(
    ("body", "is_cut"),
    [
        ("a = MatMul(x, w) logits = Add(bias, a) other = Relu(x)", True),
        ("a = MatMul(x, w) logits = Add(a, bias) other = Relu(a)", False),
        ("a = MatMul(x, w) logits = Add(a, x) other = Relu(x)", False),
        ("a = MatMul(x, w) logits = Add(a, w) other = Relu(x)", False),
        ("logits = MatMul(w, x) other = Relu(x)", False),
    ],
)
def test_only_a_head_that_treats_each_position_alone_is_cut(body, is_cut):
    signature = "(float[1,n,4] x) => (float[1,n,4] logits, float[1,n,4] other)"
    model = models.build(signature, body, w=models.normal(4, 4), bias=models.normal(4))
    assert last_logits.add_option(model) == is_cut
