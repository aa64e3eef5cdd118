from types import SimpleNamespace

import pytest

from routetune.configs.settings import Settings
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.model.specs import Profile, TensorSpec
from routetune.formats import triton


@pytest.mark.parametrize(("dims", "reshape"), [((), None), (("n",), {})])
def test_an_empty_reshape_is_written_only_under_a_batch(mlp, dims, reshape):
    profile = Profile(*({"x": (size,) * len(dims)} for size in (1, 2, 4)))
    inputs, outputs = ((TensorSpec(name, "float32", dims),) for name in "xy")
    model = SimpleNamespace(
        inputs=inputs, outputs=outputs, profile=profile, profiles=(profile,), plugins=()
    )
    plan = SimpleNamespace(
        model=model, model_path=mlp, backend=OnnxRuntime("cpu"), settings=Settings()
    )
    config = triton.config(plan, {}, {"y": profile.opt["x"]})
    for tensor in (*config["input"], *config["output"]):
        assert (tensor["dims"], tensor.get("reshape")) == ([1], reshape)
    assert any("no scalars" in each for each in triton.caveats(plan, {})) == (dims == ())
