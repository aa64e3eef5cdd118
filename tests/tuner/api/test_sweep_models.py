"""Awkward models, from file to export."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import routetune
from routetune.configs.settings import make_settings
from routetune.evaluators.backends.ort import building
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.model import files
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.recipe import Recipe
from routetune.evaluators.transform import transform
from routetune.storage.engines import EngineStore
from routetune.verbs import hub
from support import cases, models
from support.cli import ON_CPU, tune
from support.models import build, normal, run, save

pytestmark = pytest.mark.usefixtures("short_finals")

CPU = {"backend": "onnxruntime", "device": "cpu"}
X = {"x": normal(4, 32)}


@pytest.mark.parametrize("linked", [False, True])
def test_external_weights_from_another_folder_or_behind_links(linked):
    Path("far").mkdir()
    onnx.save(models.mlp(), "far/m.onnx", save_as_external_data=True, location="w.bin")
    if linked:  # As in the Hugging Face cache
        Path("blobs").mkdir()
        for name in ("m.onnx", "w.bin"):
            Path("far", name).symlink_to(Path("far", name).rename(f"blobs/{name}.0").absolute())
    result = routetune.sweep("far/m.onnx", "precision=int8", threshold=0.2, **CPU)
    assert {trial.status for trial in result.trials} == {"eligible"}
    exported = onnx.load(routetune.export(output="best.onnx"))
    assert models.rel(run(exported, X)["y"], run(models.mlp(), X)["y"]) < 0.2


@pytest.mark.parametrize("location", ["../secret", "/etc/hostname"])
def test_weights_cannot_lie_outside_the_models_folder_even_in_a_function(location):
    model, hidden = cases.local_function(), onnx.numpy_helper.from_array(normal(1))
    onnx.external_data_helper.set_external_data(hidden, location)
    model.functions[0].node.append(onnx.helper.make_node("Constant", [], ["c"], value=hidden))
    with pytest.raises(routetune.InputError, match="outside its folder"):
        files.load(save(model, Path("m.onnx")))


def made_dynamic_by_editing_its_input():
    model = onnx.shape_inference.infer_shapes(models.mlp(1))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    return model


def with_an_untyped_output():
    model = models.mlp("N")
    model.graph.output.add(name="c")
    return model


def with_an_output_listed_twice():
    model = models.mlp("N")
    model.graph.output.append(model.graph.output[0])
    return model


@pytest.mark.parametrize(
    "edited",
    [made_dynamic_by_editing_its_input, with_an_untyped_output, with_an_output_listed_twice],
)
def test_models_that_were_edited_by_hand(edited):
    routes = "fusion=none × precision=[fp32|fp16]"
    result = routetune.sweep(save(edited(), Path("m.onnx")), routes, dim="N=1,4,8", **CPU)
    assert {trial.status for trial in result.trials[1:]} <= {"eligible", "duplicate"}
    exported = onnx.load(routetune.export(output="best.onnx"))
    assert models.rel(run(exported, X)["y"], run(edited(), X)["y"]) < 0.01


def test_an_invalid_graph_is_not_blamed_on_custom_operators():
    model = models.mlp()
    model.graph.node[1].name = model.graph.node[0].name
    with pytest.raises(
        routetune.InputError, match=r"reference: This is an invalid.*Export it again"
    ):
        models.workload(save(model, Path("m.onnx")))


def test_a_model_that_draws_noise_is_refused_unless_its_inputs_turn_that_off():
    text = "noise = RandomNormalLike(x) scaled = Mul(noise, level) y = Add(x, scaled)"
    save(build("(float[4,32] x, float level) => (float[4,32] y)", text), Path("m.onnx"))
    with pytest.raises(routetune.InputError, match="random numbers in RandomNormalLike 'noise'"):
        routetune.sweep("m.onnx", "fusion=all", **CPU)
    assert not list(Path(".tune/engines").glob("*"))
    np.savez("quiet.npz", **X, level=np.float32(0))
    assert routetune.sweep("m.onnx", "fusion=all", inputs="quiet.npz", **CPU).winner.loss == 0


def test_a_large_engine_is_stored_and_exported_with_its_weights(mlp, monkeypatch):
    for module in (files, building):
        monkeypatch.setattr(module, "LARGEST_SINGLE_FILE_BYTES", 1000)
    for name in ("route", "draft", "engines"):
        Path(name).mkdir()
    files.save(files.load(mlp), Path("route/model.onnx"))
    OnnxRuntime("cpu").build(Path("route/model.onnx"), {}, [], Path("draft/engine"))
    store = EngineStore(Path("engines"))
    sha256 = store.add(Path("draft/engine"))
    store.export(sha256, Path("out/best.onnx"))
    assert len(list(Path("out").iterdir())) == 2
    assert (
        models.rel(Reference(Path("out/best.onnx")).run(X)["y"], run(models.mlp(), X)["y"]) < 1e-5
    )
    store.files(sha256)[1].write_bytes(b"other weights")
    assert not store.is_intact(sha256)


def test_an_old_opset_is_upgraded_on_a_copy():
    text = "g = Gemm<broadcast=1>(x, w, b) y = Relu(g)"
    model = build("(float[4,32] x) => (float[4,8] y)", text, 6, w=normal(32, 8), b=normal(8))
    before = save(model, Path("old.onnx")).read_bytes()
    result = routetune.sweep("old.onnx", "fusion=none", **CPU)
    assert any("upgraded copy" in note for note in result.notes)
    exported = run(onnx.load(routetune.export(output="best.onnx")), X)["y"]
    assert models.rel(exported, np.maximum(X["x"] @ normal(32, 8) + normal(8), 0)) < 1e-5
    assert Path("old.onnx").read_bytes() == before


def test_a_model_in_fp16_is_tuned_as_it_is():
    weight = normal(32, 8).astype(np.float16)
    model = build("(float16[4,32] x) => (float16[4,8] y)", "y = MatMul(x, w)", w=weight)
    result = routetune.sweep(save(model, Path("m.onnx")), "precision", **CPU)
    assert [trial.status for trial in result.trials] == ["eligible"]


def test_a_custom_operator_runs_from_its_plugin():
    from onnxruntime_extensions import get_library_path

    model = build("(float[4,32] x) => (float[4,32] n, float[4,32] p)", "n, p = custom.NegPos(x)")
    model.graph.node[0].domain = model.opset_import[1].domain = "ai.onnx.contrib"
    path = save(model, Path("m.onnx"))
    assert routetune.sweep(path, "fusion=none", plugin=get_library_path(), **CPU).winner.loss == 0
    Path("other.so").write_bytes(b"not a library")
    for plugin, cause in (
        ((), "--plugin"),
        ("other.so", "no operators"),
        ("no.so", "cannot be read"),
    ):
        with pytest.raises(routetune.InputError, match=cause):
            routetune.sweep(path, plugin=plugin, **CPU)


@pytest.fixture
def decoder(tmp_path):
    path = save(cases.decoder(), tmp_path / "m.onnx")
    return path, models.workload(path, prompt_tokens=12, new_tokens=8)


def test_a_decoder_is_gated_on_its_own_cache(decoder):
    model, made = cases.decoder(), decoder[1]

    def spoilt(inputs):
        outputs = run(model, inputs)
        return outputs | {"present.0.key": -outputs["present.0.key"]}

    assert models.gated(lambda inputs: run(model, inputs), made)[1].losses == {"top1": 0, "kl": 0}
    passes, accuracy = models.gated(spoilt, made)
    assert not passes
    assert min(accuracy.losses.values()) > 0.01


def test_a_decoder_that_keeps_only_its_last_logits(tmp_path):
    model = cases.decoder()
    tail = build(
        "(int64 num_logits_to_keep) => (float[?,?,?] logits)",
        "back = Neg(num_logits_to_keep) from = Reshape(back, single) "
        "logits = Slice(every, from, end, single)",
        single=[1],
        end=[1 << 20],
    ).graph
    model.graph.node[-1].output[0] = model.graph.node[-1].name = "every"
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "kept"
    for part in ("input", "node", "initializer"):
        getattr(model.graph, part).extend(getattr(tail, part))
    made = models.workload(save(model, tmp_path / "m.onnx"), prompt_tokens=12, new_tokens=8)
    assert made.reference(0)["logits"].shape == (1, 1, 96)
    assert models.gated(lambda inputs: run(model, inputs), made)[0]
    pytest.importorskip("tensorrt_rtx")
    TensorRT("tensorrt-rtx", "cuda:0").build(Path("m.onnx"), {}, made.info.profiles, Path("plan"))


@pytest.mark.parametrize(("bits", "low", "high"), [(8, 1e-4, 0.02), (4, 0.02, 0.3)])
@pytest.mark.parametrize("cpu", [True, False])
def test_weight_only_precisions(decoder, bits, low, high, cpu):
    path, made = decoder
    model = transform(path, Recipe(precision=f"int{bits}-weights", cpu=cpu), made)
    assert f"INT{bits}" in {value.dtype.name for value in model.graph.initializers.values()}
    logits = run(ir.to_proto(model), made.inputs(0))["logits"]
    assert low < models.rel(logits, made.reference(0)["logits"]) < high
    if not cpu:
        pytest.importorskip("tensorrt_rtx")
        recipe = Recipe(precision=f"int{bits}-weights", float_base="fp16")
        files.save(transform(path, recipe, made), Path("q.onnx"))
        TensorRT("tensorrt-rtx", "cuda:0").build(
            Path("q.onnx"), {}, made.info.profiles, Path("plan")
        )


def test_a_decoder_is_reported_in_tokens(decoder):
    np.savez("prompt.npz", input_ids=[[5, 6, 7, 8]])
    given = ("--inputs", "prompt.npz", "--new-tokens", 8, "--routes", "precision=int4-weights")
    shown = tune("sweep", decoder[0], *given, *ON_CPU).stdout
    for part in ("prompt of 4", "top1 < 0.01, kl < 0.01", "decode (weight 7)", "tokens/s"):
        assert part in shown


def test_batch_is_searched_under_a_bound_for_each_token(sweep, mlp):
    save(cases.decoder(), mlp)
    routes = "batch=2 micros=9000 + batch=4 second=2 + batch=8 second=3"
    options = {"dim": "batch_size=1,1,8", "prompt_tokens": 4, "new_tokens": 8}
    document = sweep(routes, objective="throughput", max_latency="2.5ms", **options).to_json()
    winner = document["trials"][document["winner"]]
    assert (winner["first_token_ms"], winner["tokens_per_s"]) == (1, pytest.approx(2000))
    assert "over --max-latency" in document["trials"][3]["reason"]


@pytest.mark.parametrize(
    ("written", "fetched"),
    [
        ("hf:owner/name", ["onnx/model.onnx", "onnx/model.onnx_data"]),
        ("hf:owner/name/model_q4.onnx", ["onnx/model_q4.onnx"]),
        ("hf:owner/name/model_q5.onnx", "Did you mean 'onnx/model_q4.onnx'"),
        ("hf:owner/../x", "names no model"),
    ],
)
def test_the_hubs_files_are_chosen(monkeypatch, tmp_path, written, fetched):
    listed, asked = (
        ["README.md", "onnx/model.onnx", "onnx/model.onnx_data", "onnx/model_q4.onnx"],
        [],
    )
    client = SimpleNamespace(
        list_repo_files=lambda repository: listed,
        hf_hub_download=lambda repository, name, local_dir: asked.append(name),
    )
    monkeypatch.setitem(sys.modules, "huggingface_hub", client)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = make_settings(None, {"model": written})
    if isinstance(fetched, str):
        with pytest.raises(routetune.InputError, match=fetched):
            hub.fetched(settings)
    else:
        assert hub.fetched(settings).model == tmp_path / "routetune/hub/owner/name" / fetched[0]
        assert asked == fetched
