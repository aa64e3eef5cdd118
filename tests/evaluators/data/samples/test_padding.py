import numpy as np
import pytest

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from support.encoders import encoder, padded
from support.models import save, workload


def test_the_timed_batch_is_padded_as_the_others_are(tmp_path):
    (tmp_path / "inputs").mkdir()
    for number, short in enumerate([8, 1, 4, 2, 5]):
        np.savez(tmp_path / "inputs" / f"{number}.npz", **padded(8, short, seed=number))
    made = workload(save(encoder(), tmp_path / "m.onnx"), inputs=tmp_path / "inputs", metric="rel")
    assert made.timed_inputs()["mask"].sum(1).tolist() == [8, 4]
    assert "The timed batch is 25% padding, and your batches 25%." in made.notes
    assert not made.samples[made.timed_index()].calibrates


@pytest.mark.parametrize("short", [8, 7])
def test_padding_is_skipped_only_if_the_gate_sees_some(tmp_path, short):
    np.savez(tmp_path / "inputs.npz", **padded(8, short))
    path = save(encoder(), tmp_path / "m.onnx")
    made = workload(path, inputs=tmp_path / "inputs.npz", metric="rel")
    recipe = Recipe(("skip_padding",), cpu=True)
    if short == 8:
        with pytest.raises(RouteFailure, match="no sample has padding"):
            transform(path, recipe, made)
    else:
        assert "NonZero" in [node.op_type for node in transform(path, recipe, made).graph]
