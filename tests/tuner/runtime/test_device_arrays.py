"""`run` with arrays that are on the GPU."""

import numpy as np
import pytest

import routetune
from routetune.configs.settings import make_settings
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.tasks.inputs import checked, profile_for
from routetune.evaluators.tasks.inspection import inspect
from support import models


def test_inputs_on_the_device_are_checked_and_not_converted(tmp_path):
    model = models.build("(float[n,4] x, float[4] b) => (float[n,4] y)", "y = Add(x, b)")
    path = models.save(model, tmp_path / "m.onnx")
    info = inspect(make_settings(None, {"model": path, "dim": "n=1,2,3"}))

    def tensor(*shape, dtype="float32"):
        return DeviceTensor(256, shape, np.dtype(dtype))

    inputs = checked(info, {"b": [1.0, 2, 3, 4]}, {"x": tensor(2, 4)})
    assert (inputs["x"], inputs["b"].dtype) == (tensor(2, 4), np.float32)
    assert profile_for(info, checked(info, {}, {"x": tensor(2, 4), "b": tensor(4)})) == 0
    for wrong in ({"x": tensor(2, 5)}, {"x": tensor(2, 4, dtype="float16")}, {"z": tensor(1)}):
        with pytest.raises(routetune.InputError, match="on the GPU.*The model takes 'x'"):
            checked(info, {"b": np.ones(4)}, wrong)
    with pytest.raises(routetune.InputError, match="'b'"):
        checked(info, {}, {"x": tensor(2, 4)})
    with pytest.raises(routetune.InputError, match="outside"):
        profile_for(info, inputs | {"x": tensor(4, 4)})


@pytest.mark.gpu
def test_outputs_stay_on_the_gpu_and_outlive_later_calls(tmp_path):
    cupy = pytest.importorskip("cupy")
    path = models.save(models.mlp("n"), tmp_path / "m.onnx")
    result = routetune.sweep(path, "tf32=off", device="cuda", dim="n=1,2,8")
    if "tensorrt" not in result.to_json()["backend"]:
        pytest.skip("only TensorRT takes device arrays")
    batches = [models.normal(rows, 32, seed=n) for n, rows in enumerate((2, 2, 2, 8, 1, 2))]
    with routetune.load(routetune.export(result, output="b", format="bundle")) as engine:
        on_host = [engine.run({"x": x})["y"] for x in batches]
        on_gpu = [cupy.from_dlpack(engine.run({"x": cupy.asarray(x)})["y"]) for x in batches]
    for x, first, second in zip(batches, on_host, on_gpu, strict=True):
        assert models.rel(first, models.run(models.mlp("n"), {"x": x})["y"]) < 0.01
        np.testing.assert_allclose(second.get(), first, atol=1e-5)
