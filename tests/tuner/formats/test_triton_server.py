"""Exports are loaded and served by the real Triton server, all from one repository."""

import platform
import sys

import numpy as np
import pytest

import routetune
from support import cases, models, triton_server
from support.models import build, normal

pytestmark = [
    pytest.mark.slow,
    pytest.mark.hardware(
        "Linux on x86-64", present=(sys.platform, platform.machine()) == ("linux", "x86_64")
    ),
]


def without_output_rank():
    model = build("(float[N,4] x) => (float[N,4] y)", "y = Squeeze(x)")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def with_optional_state():
    return build(
        "(float[N,4] x, float[N,4] state) => (float[N,4] y)",
        "y = Add(x, state)",
        state=normal(1, 4),
    )


def rows(width):
    return [{"x": normal(count, width)} for count in (1, 3)]


BATCH = {"dim": "N=1,2,8"}
# Each model, with the options of its sweep and some requests.
CASES = {
    "batched": (models.mlp("N"), BATCH, rows(32)),
    "width_inferred": (
        build("(float[N,4] x) => (float[N,C] y)", "y = MatMul(x, w)", w=normal(4, 3)),
        BATCH,
        rows(4),
    ),
    "one_number_a_row": (
        build("(float[N,4] x) => (float[N] y)", "y = MatMul(x, w)", w=normal(4)),
        BATCH,
        rows(4),
    ),
    "scalar": (
        build("(float[N,4] x) => (float y)", "y = ReduceMax<keepdims=0>(x)"),
        BATCH,
        rows(4),
    ),
    "unknown_rank": (without_output_rank(), BATCH, rows(4)),
    "stale_shapes": (cases.stale_shapes(), BATCH, [{"x": normal(3, 4, 8)}]),
    "optional": (
        with_optional_state(),
        BATCH,
        [{"x": normal(1, 4)}, {"x": normal(3, 4), "state": normal(3, 4, seed=1)}],
    ),
    "static": (
        build("(float[N,4] x) => (int64[2,K] y)", "a = Relu(x) y = NonZero(a)"),
        {"dim": "N=3", "routes": "static_shapes=on"},
        [{"x": normal(3, 4, seed=seed)} for seed in (1, 2)],
    ),
    "static_width_inferred": (
        build("(float[N,4] x) => (float[N,C] y)", "y = MatMul(x, w)", w=normal(4, 3)),
        {"dim": "N=3", "routes": "static_shapes=on"},
        [{"x": normal(3, 4)}],
    ),
    "laid_out": (cases.cpu_layout(), {}, [{"x": normal(1, 3, 8, 8)}]),
}


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    repository = folder / "repository"
    for name, (model, options, _) in CASES.items():
        path = models.save(model, folder / f"{name}.onnx")
        options = {"routes": "fusion=all", "device": "cpu", "workdir": folder / "work", **options}
        result = routetune.sweep(path, **options)
        passed = [trial.id for trial in result.trials if trial.status == "eligible"]
        routetune.export(
            result, output=repository, format="triton", trial=passed[-1], workdir=folder / "work"
        )
    (repository / "batched").rename(repository / "renamed")
    with triton_server.serving(repository, folder) as client:
        yield client


@pytest.mark.parametrize("name", CASES)
def test_triton_answers_as_the_model_does(triton, name):
    model, _, requests = CASES[name]
    for inputs in requests:
        served = triton_server.infer(triton, name.replace("batched", "renamed"), inputs)
        for output, expected in models.run(model, inputs).items():
            # Triton has no scalars, even as a row of a batch.
            expected = expected[:, None] if name == "one_number_a_row" else np.atleast_1d(expected)
            assert served[output].shape == expected.shape
            np.testing.assert_allclose(served[output], expected, 1e-4, 1e-5)
