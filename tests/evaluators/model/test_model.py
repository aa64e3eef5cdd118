from pathlib import Path

import numpy as np
import onnx
import pytest

from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import files
from support import models
from support.models import normal, save, workload

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (LFS, "Git LFS pointer"), (b"<html>Not found</html>", "not an ONNX model")],
)
def test_files_that_are_no_model(mlp, content, cause):
    mlp.write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        files.load(mlp)


def test_a_model_cut_off_anywhere(mlp):
    whole = mlp.read_bytes()
    for length in (*range(1, 20), *range(20, len(whole), 397), *range(len(whole) - 9, len(whole))):
        mlp.write_bytes(whole[:length])
        with pytest.raises(ModelError, match="cut off"):
            files.load(mlp)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "does not exist"), (b"1234", "cut off"), (LFS, "Git LFS")]
)
def test_broken_weight_files(tmp_path, content, cause):
    onnx.save(models.mlp(), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    assert files.weight_files(files.load(tmp_path / "m.onnx")) == ["w.bin"]
    Path("w.bin").unlink()
    if content:
        Path("w.bin").write_bytes(content)
    with pytest.raises(ModelError, match=f"w.bin.*{cause}"):
        files.load(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"X": normal(4, 32)}, "Did you mean 'x'"),
        ({}, "lacks the input 'x'"),
        ({"x": normal(4, 31)}, "shape 4x31, but the model takes 4x32"),
        ({"x": np.full((4, 32), "a")}, "the model's type is float32"),
        ({"x": np.ones((4, 32), int)}, "as int64"),
        ({"x": np.full((4, 32), None)}, "plain arrays"),
    ],
)
def test_wrong_inputs(mlp, tensors, cause):
    np.savez("in.npz", **tensors)
    with pytest.raises(ModelError, match=cause):
        workload(mlp, inputs="in.npz")


def test_a_given_reference_is_used_in_place_of_the_model(mlp):
    np.savez("in.npz", x=normal(4, 32))
    np.savez("out.npz", y=np.full((4, 8), 7.0))
    assert (workload(mlp, inputs="in.npz", reference="out.npz").reference(0)["y"] == 7).all()


def test_calibration_samples_never_judge_a_calibrated_engine(mlp):
    Path("in").mkdir()
    for index in range(6):
        np.savez(f"in/{index}.npz", x=np.full((4, 32), index, np.float32))
    made = workload(mlp, inputs="in")
    calibrating = {sample["x"][0, 0] for sample in made.calibration()}
    judging = {made.inputs(index)["x"][0, 0] for index, _ in made.gated(calibrated=True)}
    assert len(calibrating) == len(judging) == 3
    assert calibrating | judging == set(range(6))
    assert len(made.gated()) == 6


def test_generated_inputs_follow_the_seed(tmp_path):
    first, again, other = (
        workload(save(models.mlp(), tmp_path / f"{name}.onnx"), seed=seed).inputs(0)["x"]
        for name, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert 0.8 < first.std() < 1.2


def test_only_a_batch_defaults_to_one_and_that_is_said(tmp_path):
    info = workload(save(models.mlp("N"), tmp_path / "m.onnx")).info
    assert info.profile.opt == {"x": (1, 32)}
    assert "taken as 1" in info.notes[0]
