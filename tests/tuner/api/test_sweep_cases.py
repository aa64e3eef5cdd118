"""Models that trip tuners: what the gate sees of each, and then whole sweeps."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import routetune
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.gate import verdict
from routetune.evaluators.model import files
from routetune.evaluators.recipe import Recipe
from routetune.evaluators.transform import transform
from support import cases, models
from support.models import gated, normal, run, run_truly

pytestmark = pytest.mark.usefixtures("short_finals")

CPU = {"backend": "onnxruntime", "device": "cpu"}
RTX = TensorRT("tensorrt-rtx", "cuda:0")
DISCRETE = {"x": np.float32([[1, 1.0001, 1.0002, 0.5001, 0.2, 0]]), "id": np.array([2**53])}
BOXES = np.float32([[[3 * i, 0, 3 * i + 1, 1] for i in range(4)]])
SAMPLES = {
    "layernorm_overflow": models.layernorm_overflow()[1],
    "discrete_outputs": DISCRETE,
    "nms": {"boxes": BOXES, "scores": np.float32([[[0.9, 0.25001, 0.1, 0.2]]])},
}
OPTIONS = {
    "dynamic_image": {"dim": ["batch=1,2,4", "height=8,8,16", "width=9"]},
    "shape_tensor": {"min_shapes": "end:1", "shapes": "end:32", "max_shapes": "end:64"},
    "kv_cache": {"dim": "batch=1 seq=1 past_len=0,31,63"},
    "decoder": {"prompt_tokens": 12, "new_tokens": 8},
}
ON_TENSORRT = [
    *("layernorm_overflow", "huge_mask_constant", "if_branches", "loop_body", "tiny_probabilities"),
    *("discrete_outputs", "embedding_ids", "masked_mean", "dynamic_image", "shape_tensor"),
    *("kv_cache", "odd_names", "local_function", "decoder"),
]


def written(name):
    """The case's file, and the options that it needs."""
    model = (
        models.layernorm_overflow()[0] if name == "layernorm_overflow" else getattr(cases, name)()
    )
    if name in SAMPLES:
        np.savez("in.npz", **SAMPLES[name])
    options = OPTIONS.get(name, {"inputs": "in.npz"} if name in SAMPLES else {})
    return models.save(model, Path(f"{name}.onnx").absolute()), options


def prepared(name, **more):
    path, options = written(name)
    return path, models.workload(path, **options | more)


def in_fp16(path, made):
    model = ir.to_proto(transform(path, Recipe(precision="fp16"), made))
    onnx.checker.check_model(model, full_check=True)
    return model


def gated_inputs(made):
    return [made.inputs(index) for index, _ in made.gated()]


@pytest.mark.parametrize("name", [*ON_TENSORRT, "nms", "asymmetric_qdq"])
def test_each_sweeps_to_an_engine_that_gives_the_expected_outputs(name):
    path, made = prepared(name)
    result = routetune.sweep(path, "fusion=basic", **CPU, **written(name)[1])
    assert {trial.status for trial in result.trials} <= {"eligible", "duplicate"}
    exported = onnx.load(routetune.export(output="best.onnx"))
    assert gated(lambda inputs: run(exported, inputs), made)[0]


@pytest.mark.parametrize("name", ON_TENSORRT)
def test_tensorrt_builds_each_in_fp32_and_fp16(name):
    pytest.importorskip("tensorrt_rtx")
    path, made = prepared(name)
    files.save(transform(path, Recipe(precision="fp16"), made), Path("half.onnx"))
    for source in (path, Path("half.onnx")):
        RTX.build(source, {}, made.info.profiles, plan := source.with_suffix(".plan"))
        assert plan.read_bytes()


@pytest.mark.parametrize("precision", ["fp16", "int8-weights"])
def test_tensorrt_builds_both_profiles_of_a_decoder_with_matvec(precision):
    pytest.importorskip("tensorrt_rtx")
    path, made = prepared("decoder")
    recipe = Recipe(("matvec",), precision, float_base="fp16")
    files.save(transform(path, recipe, made), Path("m.onnx"))
    assert "ReduceSum" in models.operators(onnx.load("m.onnx"))
    RTX.build(Path("m.onnx"), {}, made.info.profiles, plan := Path("m.plan"))
    assert plan.read_bytes()


@pytest.mark.parametrize("where", [CPU, pytest.param({"device": "cuda"}, marks=pytest.mark.gpu)])
def test_a_decoder_with_matvec_passes_the_gate(where):
    path, options = written("decoder")
    result = routetune.sweep(path, "matvec=on", **where, **options)
    assert [trial.status for trial in result.trials] == ["eligible"] * 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dim": "batch_size=1,1,3", **OPTIONS["decoder"]}, "a batch of 1"),
        ({"dim": "batch_size=2", **OPTIONS["decoder"]}, "a batch of 1"),
        ({"dim": "batch_size=1 sequence_length=1 past_sequence_length=0,4,8"}, "not on offer"),
    ],
)
def test_matvec_is_offered_only_where_each_profile_has_one_form(options, cause):
    with pytest.raises(routetune.InputError, match=cause):
        routetune.sweep(written("decoder")[0], "matvec=on", **CPU, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_TENSORRT)
def test_each_passes_on_the_gpu(name):
    path, options = written(name)
    routes = "precision=[fp16|mixed]" if name == "layernorm_overflow" else "precision=fp16"
    default, half, *mixed = routetune.sweep(path, routes, device="cuda", jobs=2, **options).trials
    assert default.status == "eligible", default.reason
    if name == "layernorm_overflow":
        assert (half.status, mixed[0].status) == ("inaccurate", "eligible")
        assert "square" in mixed[0].kept_nodes
    elif name == "discrete_outputs":
        assert half.status == "inaccurate"
    else:
        assert half.status in ("eligible", "duplicate"), half.reason


@pytest.mark.parametrize("name", ["huge_mask_constant", "if_branches", "loop_body", "masked_mean"])
def test_true_fp16_passes(name):
    path, made = prepared(name)
    model = in_fp16(path, made)
    passes, accuracy = gated(lambda inputs: run_truly(model, inputs), made)
    assert passes
    assert accuracy.loss > 1e-5


def test_fp16_enters_subgraphs_but_spares_resize_scales_and_both_branches_are_gated():
    path, made = prepared("if_branches")
    nodes = {node.op_type: node for node in ir.from_proto(in_fp16(path, made)).graph.all_nodes()}
    assert [nodes["Resize"].inputs[slot].dtype.name for slot in (0, 2)] == ["FLOAT16", "FLOAT"]
    assert nodes["Tile"].outputs[0].dtype.name == "FLOAT16"
    assert {bool(inputs["c"]) for inputs in gated_inputs(made)} == {False, True}


def test_a_quantized_model_is_not_quantized_again_and_tensorrt_is_spared_it():
    path, made = prepared("asymmetric_qdq")
    with pytest.raises(routetune.InputError, match="quantized already"):
        routetune.sweep(path, "precision=int8", **CPU)
    with pytest.raises(routetune.InputError, match="QuantizeLinear 'q', DequantizeLinear 'd'"):
        routetune.sweep(path, backend="tensorrt-rtx")
    assert not Path(".tune").exists()
    pytest.importorskip("tensorrt_rtx")
    with pytest.raises(RouteFailure):
        RTX.build(path, {}, made.info.profiles, Path("plan"))


def test_zeros_fail_the_default_gate_and_a_threshold_that_they_pass_draws_a_warning():
    made = prepared("tiny_probabilities")[1]
    assert not gated(lambda inputs: {"y": inputs["x"] * 0}, made)[0]
    assert verdict.weak_spots(made, models.criteria(made)) == []
    (warning,) = verdict.weak_spots(made, models.criteria(made, metric="lInf"))
    assert "An all-zero 'y' would pass lInf < 0.01" in warning


def test_indices_and_bools_compare_exactly():
    path, made = prepared("discrete_outputs")
    reference, model = made.reference(0), in_fp16(path, made)
    assert (reference["idx"].tolist(), int(reference["next_id"][0])) == ([[2, 1]], 2**53 + 1)
    assert "'idx' differs" in gated(lambda inputs: run_truly(model, inputs), made)[1].fault
    assert not gated(lambda inputs: reference | {"next_id": inputs["id"]}, made)[0]


def test_another_number_of_boxes_is_inaccurate_and_none_verifies_nothing():
    made, stricter = prepared("nms")[1], cases.nms(0.2501)
    assert "shape 1x3, not 2x3" in gated(lambda inputs: run(stricter, inputs), made)[1].fault
    empty = models.workload(models.save(cases.nms(99.0), Path("none.onnx").absolute()))
    assert "nothing was verified" in verdict.weak_spots(empty, models.criteria(empty))[0]


def test_generated_integers_fill_their_tables_and_stay_inside():
    inputs = prepared("embedding_ids")[1].inputs(0)
    assert 0 <= inputs["a"].min() < 90 < inputs["a"].max() < 100
    assert set(inputs["b"].flat) == {0, 1}


def test_generated_masks_are_ones_then_zeros_both_full_and_padded():
    full, padded = (inputs["k"] for inputs in gated_inputs(prepared("masked_mean")[1]))
    assert full.all()
    assert padded[:, 0].all()
    assert not padded.all()
    assert (np.diff(padded) <= 0).all()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("dynamic_image", {}, "--dim height=N --dim width=N"),
        ("dynamic_image", {"shapes": "img:1x3x8x8"}, "The inputs are 'image'"),
        ("dynamic_image", {"dim": "heigth=8"}, "Did you mean 'height'"),
        ("dynamic_image", {"shapes": "image:1x4x8x8"}, "the model takes"),
        ("dynamic_image", {"shapes": "im*:2x3x8x8", "min_shapes": "*:4x3x8x8"}, "order: min 4x3"),
        ("dynamic_image", {"shapes": "image:2x3x8x8", "dim": "batch=3"}, "both 3 and 2"),
        ("kv_cache", {}, "--dim seq=N --dim past_len=N"),
        ("shape_tensor", {}, "'end' decide a shape, so they cannot be random"),
        ("shape_tensor", {"shapes": "end:1x2"}, "gives its values, and it takes 1"),
        ("custom_op", {}, "--inputs and --reference"),
        ("decoder", {"prompt_tokens": 30, "new_tokens": 30}, "--new-tokens"),
    ],
)
def test_refusals(name, options, cause):
    with pytest.raises(routetune.InputError, match=cause):
        models.workload(written(name)[0], **options)


def test_a_shape_tensor_takes_values_from_flags_or_samples():
    path, made = prepared("shape_tensor")
    assert [int(inputs["end"][0]) for inputs in gated_inputs(made)] == [32, 32, 1, 64]
    Path("in").mkdir()
    for number, end in enumerate((32, 1, 64)):
        np.savez(f"in/{number}.npz", x=normal(1, 64, 8), end=[end])
    assert (
        models.workload(path.rename("other.onnx"), inputs="in").info.profiles == made.info.profiles
    )


def test_linked_dimensions_agree_and_a_past_may_be_empty():
    shapes = {
        (i["past"].shape[1], i["mask"].shape[1]) for i in gated_inputs(prepared("kv_cache")[1])
    }
    assert shapes == {(0, 1), (31, 32), (63, 64)}


def test_odd_names_come_from_files_too():
    normal(3, 4).tofile("a.bin")
    np.save("b.npy", normal(3, 4))
    made = prepared("odd_names", inputs="'input:0':a.bin,file:b.npy")[1]
    assert np.array_equal(made.reference(0)["/head/out:0"], 2 * normal(3, 4))
    assert np.array_equal(made.reference(0)["_head_out_0"], normal(3, 4) ** 2)


def test_a_custom_operator_with_a_reference_fails_its_trials_and_never_skips_the_gate():
    np.savez("in.npz", x=normal(1, 8))
    np.savez("out.npz", y=2 * normal(1, 8))
    given = {"inputs": "in.npz", "reference": "out.npz"}
    result = routetune.sweep(written("custom_op")[0], "fusion=none", **given, **CPU)
    assert result.verdict == "none_eligible"
    assert all("ScaleBy2" in trial.reason for trial in result.trials)
