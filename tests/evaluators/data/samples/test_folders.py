"""No sample in a folder is dropped or misread."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pytest
from polygraphy.json import save_json

from routetune.configs.settings import make_settings
from routetune.evaluators.data.samples.raw import implausibility
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.fingerprint import sources_fingerprint
from support import models
from support.models import build, normal, save, workload


def folder_of(*names):
    """Each file holds a sample that is filled with its place in the list."""
    for place, name in enumerate(names):
        path = Path("in", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        value = np.full((4, 32), place, np.float32)
        if path.suffix == ".npz":
            np.savez(path, x=value)
        elif path.suffix == ".npy":
            np.save(path, value)
        elif path.suffix == ".json":
            save_json([{"x": value}], str(path))
        else:
            value.tofile(path)
    return "in"


@pytest.mark.parametrize(
    "names",
    [
        ("x.npy", "x (1).npy", "x_1.npy", "x_2.npy"),
        ("a.npz", "b.npy", "c.npy"),
        ("a.npy", "s1/x.npy", "s2/x.npy"),
        ("a.bin", "s1/x.bin", "s2/deeper/x.npz"),
        ("a.json", "b.npz", "c2.bin", "c10.npy"),
    ],
)
def test_every_sample_is_read_in_order(mlp, names):
    made = workload(mlp, inputs=folder_of(*names))
    assert [made.inputs(index)["x"][0, 0] for index, _ in made.gated()] == list(range(len(names)))
    assert made.samples_read == len(names)
    assert made.notes[0] == f"{len(names)} samples were read."


def test_files_that_are_no_samples_are_named(mlp):
    folder_of("a.npz", "b.pt", ".hidden.npy", "__MACOSX/a.npz")
    Path("in/about.json").write_text('{"model": "mlp"}')
    made = workload(mlp, inputs="in")
    assert made.samples_read == 1
    assert made.notes[1].endswith("were not read: about.json, b.pt.")


def test_references_and_labels_may_lie_beside_the_inputs(mlp):
    folder_of("x.npy")
    np.save("in/y.npy", normal(4, 8))
    np.save("in/labels.npy", normal(4, 8).argmax(1))
    made = workload(mlp, inputs="in", reference="in", score="accuracy", labels="in/labels.npy")
    assert made.samples_read == 1
    assert np.array_equal(made.reference(0)["y"], normal(4, 8))


def test_a_stray_file_among_several_inputs_is_ambiguous(tmp_path):
    model = build("(float[4,32] x, float[4,32] k) => (float[4,32] y)", "y = Add(x, k)")
    with pytest.raises(ModelError, match=r"holds x_1.npy, and it is not clear which sample"):
        workload(save(model, tmp_path / "m.onnx"), inputs=folder_of("x.npy", "k.npy", "x_1.npy"))


@pytest.mark.parametrize("source", ["in/pipe.bin", "x:in/pipe.bin", "in"])
def test_what_may_never_end_is_refused_unread(mlp, source):
    folder_of("a.npy")
    os.mkfifo("in/pipe.bin")
    with pytest.raises(ModelError, match="a device or a pipe"):
        workload(mlp, inputs=source)


def test_arrays_saved_one_after_another_are_not_cut_to_the_first(mlp):
    with Path("x.npy").open("wb") as file:
        for seed in range(2):
            np.save(file, normal(4, 32, seed=seed))
    with pytest.raises(ModelError, match="more follows its first array"):
        workload(mlp, inputs="x.npy")


@pytest.mark.parametrize(
    "names", [("s2.npz", "s10.npz"), ("a-1.npy", "a.npy"), ("s1/x.bin", "s2/x.bin")]
)
def test_a_clean_folder_keeps_the_identity_that_version_0_1_0_gave_it(mlp, names):
    settings = make_settings(None, {"inputs": folder_of(*names)})

    def sha256(data):
        return hashlib.sha256(data).hexdigest()

    contents = sha256(" ".join(sha256(Path("in", name).read_bytes()) for name in names).encode())
    named = [Path(name).name for name in names if not name.endswith(".npz")]
    assert sources_fingerprint(settings.inputs) == sha256(repr((contents, [*named, ""])).encode())
    assert workload(mlp, inputs="in").info.yielded_sha256 == sha256(b"")


def test_a_folder_that_lost_samples_gets_another_identity(mlp):
    made = workload(mlp, inputs=folder_of("x.npy", "x_1.npy"))
    assert made.info.yielded_sha256 != hashlib.sha256().hexdigest()


@pytest.mark.parametrize(("dtype", "shape", "warnings"), [("f4", "4x32", 0), ("f8", "8x32", 1)])
def test_a_raw_file_says_what_it_was_taken_for(tmp_path, dtype, shape, warnings):
    normal(4, 32).astype(dtype).tofile("x.bin")
    _, taken, *rest = workload(save(models.mlp("N"), tmp_path / "m.onnx"), inputs="x.bin").notes
    assert "read as float32" in taken
    assert f"the shape {shape}" in taken
    assert ["implausible as float32" in note for note in rest] == [True] * warnings


WHOLE = np.random.default_rng(0).integers(256, size=256)


@pytest.mark.parametrize(
    ("value", "taken_for"),
    [
        (np.random.default_rng(0).random(256), "f4"),
        (WHOLE.astype("f8"), "f4"),
        (WHOLE.astype("i4"), "f4"),
        (WHOLE.astype("u1"), "f4"),
        (normal(256), "f2"),
        (WHOLE, "i4"),
        (WHOLE.astype("i4"), "i8"),
        (WHOLE.astype("f4"), "i4"),
    ],
)
def test_another_type_is_implausible_and_the_right_one_is_not(value, taken_for):
    assert implausibility(value.view(taken_for))
    assert implausibility(value) is None


def test_a_mask_of_the_lowest_float_is_plausible():
    assert implausibility(np.triu(np.full((8, 8), np.finfo("f").min), 1)) is None
