"""Samples in every form that users keep them, and generated ones."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from polygraphy.comparator import RunResults
from polygraphy.json import save_json

from routetune.configs.settings import make_settings
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.fingerprint import sources_fingerprint
from support import models
from support.models import build, normal, save, workload

SAMPLES = [{"x": normal(n, 3), "k": np.full(3, n)} for n in (2, 10)]
OUTPUTS = [{"y": normal(n, 3, seed=9)} for n in (2, 10)]


@pytest.fixture
def model(tmp_path):
    form = "(float[N,3] x, int64[3] k) => (float[N,3] y)"
    return save(build(form, "f = Cast<to=1>(k) y = Add(x, f)"), tmp_path / "m.onnx")


def as_npz(folder, samples, role):
    for sample, number in zip(samples, (2, 10), strict=True):
        np.savez(folder / f"s{number}.npz", **sample)
    return folder


def in_subfolders(write):
    def store(folder, samples, role):
        for sample, number in zip(samples, (2, 10), strict=True):
            (own := folder / f"test_data_set_{number}").mkdir()
            for index, (name, value) in enumerate(sample.items()):
                write(own, f"{role}_{index}", name, value)
        return folder

    return store


def as_lists(folder, samples, role):
    for number, sample in enumerate(samples):
        for name, value in sample.items():
            value.tofile(folder / f"{name}{number}.bin")
    return [",".join(f"{name}:{folder}/{name}{n}.bin" for name in s) for n, s in enumerate(samples)]


def as_polygraphy(folder, samples, role):
    results = RunResults()
    results.add(samples)
    save_json(samples if role == "input" else results, str(folder / "all.json"))
    return folder / "all.json"


@pytest.mark.parametrize(
    "store",
    [
        as_npz,
        as_lists,
        as_polygraphy,
        in_subfolders(lambda folder, slot, name, value: np.save(folder / f"{name}.npy", value)),
        in_subfolders(lambda folder, slot, name, value: value.tofile(folder / f"{name}.bin")),
        in_subfolders(
            lambda folder, slot, name, value: onnx.save_tensor(
                onnx.numpy_helper.from_array(value), folder / f"{slot}.pb"
            )
        ),
    ],
)
def test_every_form_gives_the_same_samples(model, store):
    for name in ("in", "out"):
        Path(name).mkdir()
    given = store(Path("in"), SAMPLES, "input"), store(Path("out"), OUTPUTS, "output")
    made = workload(model, inputs=given[0], reference=given[1])
    assert len(made.gated()) == 2
    for index in range(2):
        np.testing.assert_equal(made.inputs(index), SAMPLES[index])
        np.testing.assert_equal(made.reference(index), OUTPUTS[index])


def test_a_list_of_files_may_leave_an_input_out(model):
    normal(5, 3).tofile("x.bin")
    made = workload(model, inputs="x:x.bin")
    np.testing.assert_equal(made.inputs(0), {"x": normal(5, 3), "k": np.ones(3)})
    assert made.info.notes == ("No file is given for 'k', so its values are generated.",)
    with pytest.raises(ModelError, match="lack the input 'k'"):
        workload(model, inputs="x:x.bin", reference="y:x.bin")


def test_an_output_that_a_list_of_files_leaves_out_is_still_gated(tmp_path):
    model = build("(float[3] x) => (float[3] y, float[3] z)", "y = Relu(x) z = Neg(x)")
    normal(3).tofile("x.bin")
    made = workload(save(model, tmp_path / "m.onnx"), inputs="x:x.bin", reference="y:x.bin")
    np.testing.assert_equal(made.reference(0), {"y": normal(3), "z": -normal(3)})


@pytest.mark.parametrize("name", ["sample.npy", "sample.bin"])
def test_a_lone_file_is_the_only_input(mlp, name):
    np.save(name, normal(4, 32)) if name.endswith("npy") else normal(4, 32).tofile(name)
    assert np.array_equal(workload(mlp, inputs=name).inputs(0)["x"], normal(4, 32))


@pytest.mark.parametrize(
    "body",
    [
        "for _ in range(3): yield {'x': np.full((2, 3), 5, np.float32), 'k': np.int64([5, 5, 5])}",
        "return DataLoader(iterations=3, val_range=(5, 5), input_metadata=SIZES)",
    ],
)
def test_a_polygraphy_data_loader_script_gives_the_inputs(model, body):
    Path("data_loader.py").write_text(
        "import numpy as np\n"
        "from polygraphy.common import TensorMetadata\n"
        "from polygraphy.comparator import DataLoader\n"
        "SIZES = TensorMetadata().add('x', np.float32, (2, 3))\n"
        f"def load_data():\n    {body}\n"
    )
    made = workload(model, inputs="data_loader.py")
    assert made.samples_read == 3
    assert np.array_equal(made.reference(0)["y"], np.full((2, 3), 10))


def test_functions_give_the_inputs_and_the_reference(model):
    Path("feed.py").write_text(
        "import numpy as np\n"
        "def samples():\n"
        "    for n in (1, 2): yield {'x': np.full((n, 3), 0.1), 'k': np.int32([1, 2, 3])}\n"
        "def answer(inputs): return inputs['x'] * 7\n"
    )
    made = workload(model, inputs="feed:samples", reference="feed.py:answer")
    assert made.inputs(1)["k"].dtype == np.int64
    assert made.reference(1)["y"] == pytest.approx(np.full((2, 3), 0.7))
    for name, cause in (("feed:absent", "AttributeError"), ("absent:f", "ModuleNotFoundError")):
        with pytest.raises(ModelError, match=cause):
            workload(model, inputs=name)


@pytest.mark.parametrize(
    "change",
    [{"x": np.full((2, 3), 1e300)}, {"x": np.full((2, 3), 1e-300)}, {"k": np.full(3, 0.5)}],
)
def test_no_conversion_that_loses_meaning(model, change):
    np.savez("in.npz", **SAMPLES[0] | change)
    with pytest.raises(ModelError, match="could change its meaning"):
        workload(model, inputs="in.npz")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.bin", b"\0" * 100, "100 bytes for 'x', but float32 4x32 takes 512"),
        ("x.json", b'{"x": [1, 2]}', "not a readable Polygraphy file"),
        ("x.npy", b"\x93NUMPY", "not a readable tensor"),
        ("x.pb", b"\xff\xff", "not a readable tensor"),
        ("x.csv", b"1,2", "not a known form"),
    ],
)
def test_broken_files(mlp, name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        workload(mlp, inputs=name)


def test_swapping_two_files_changes_the_identity():
    Path("a").write_bytes(b"1")
    Path("b").write_bytes(b"2")
    given = (make_settings(None, {"inputs": text}).inputs for text in ("x:a,y:b", "y:a,x:b"))
    assert len(set(map(sources_fingerprint, given))) == 2


@pytest.mark.parametrize(
    "text",
    [
        "y = Log(x)",
        "t = Transpose(x) y = Sqrt(t)",
        "y = Acos(x)",
        "y = Acosh(x)",
        "y = Pow(x, x)",
        "d = Add(x, x) y = Log(d)",
        "i = Div(k, k) y = Cast<to=1>(i)",
        "y = GatherElements<axis=1>(x, k)",
    ],
)
def test_generated_operands_are_in_their_domain(tmp_path, text):
    model = build("(float[6,6] x, int64[6,6] k) => (float[6,6] y)", text)
    made = workload(save(model, tmp_path / "m.onnx"))
    assert all(np.isfinite(made.reference(index)["y"]).all() for index, _ in made.gated())


def test_weights_that_are_listed_as_inputs_get_no_values(tmp_path):
    model = models.mlp()
    for weight in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(weight.name, 1, weight.dims))
    assert list(workload(save(model, tmp_path / "m.onnx")).inputs(0)) == ["x"]


def test_an_optional_input_keeps_its_default_unless_a_sample_gives_it(tmp_path):
    model = build("(float[3] x, float gain) => (float[3] y)", "y = Mul(x, gain)", gain=0.5)
    assert workload(save(model, tmp_path / "generated.onnx")).inputs(1)["gain"] == 0.5
    Path("in").mkdir()
    np.save("in/a.npy", normal(3))
    np.savez("in/b.npz", x=normal(3), gain=np.float32(2))
    made = workload(save(model, tmp_path / "given.onnx"), inputs="in")
    assert [made.inputs(index)["gain"] for index in (0, 1)] == [0.5, 2]


@pytest.mark.parametrize(
    ("inputs", "text", "dim", "longest"),
    [
        ("float[5,3,9] x, int64[3] n", "y = ReverseSequence(x, n)", None, 5),
        ("float[3,8,T] x, int64[3] n", "k = Greater(n, zero) y = Abs(x)", "T=20", 20),
        ("float[3,7,9] x, int64[3] input_lengths", "y = Abs(x)", None, 7),
        ("float[3,7,9] x, int64[3] silence", "y = Abs(x)", None, 1),
    ],
)
def test_generated_lengths_fill_their_rows(tmp_path, inputs, text, dim, longest):
    model = build(f"({inputs}) => (float[?,?,?] y)", text, zero=0)
    made = workload(save(model, tmp_path / "m.onnx"), dim=dim)
    full, padded = (made.inputs(index)[model.graph.input[1].name] for index in (0, 1))
    assert full.tolist() == [longest] * 3
    assert padded[0] == longest > padded[-1]


@pytest.mark.parametrize(
    ("text", "largest"),
    [
        ("i = Add(x, two)", 7),
        ("i = Mul(two, x)", 4),
        ("a = Add(x, two) i = Mul(a, two)", 2),
        ("i = Add(x, fields)", 3),
        ("i = Clip(x, two)", 9),
    ],
)
def test_generated_indices_span_their_table_through_arithmetic(tmp_path, text, largest):
    form = "(int64[200,2] x) => (float[200,2] y)"
    model = build(form, f"{text} y = Gather(w, i)", w=normal(10), two=2, fields=[0, 6])
    x = workload(save(model, tmp_path / "m.onnx")).inputs(0)["x"]
    assert (x.min(), x.max()) == (0, largest)
