"""Bundles, Triton repositories and rechecks."""

import hashlib
import importlib.util
import json
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import routetune
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.formats import protobuf_text, triton_config
from routetune.routes.route import Route
from routetune.session.records import recorded_plan
from routetune.storage.folder import WorkFolder
from support import cases, hostile, models, scripted
from support.cli import tune, tune_json
from support.models import normal, rel, run

MODEL = cases.renamed(models.mlp("N"), y=hostile.TENSOR)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipping")
    path = models.save(MODEL, folder / "my model.onnx")
    routetune.sweep(path, "fusion=none", dim="N=1,4,16", device="cpu", workdir=folder)
    path.rename(folder / "moved.onnx")  # Exports need nothing but the work folder.
    return folder


@pytest.fixture
def bundle(work):
    return routetune.export(output="a.bundle", format="bundle", workdir=work)


def rewritten(bundle, edit, seal=True):
    """Change a bundle's manifest or members, and make its checksums fit again."""
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("manifest.json"))
    old_seal = members.pop("manifest.sha256")
    edit(manifest, members)
    if seal:
        manifest["files"] = {
            name: {"sha256": hashlib.sha256(data).hexdigest(), "bytes": len(data)}
            for name, data in members.items()
        }
    content = json.dumps(manifest, indent=1).encode()
    new_seal = hashlib.sha256(content).hexdigest() if seal else old_seal
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, data in {
            "manifest.json": content,
            "manifest.sha256": new_seal,
            **members,
        }.items():
            archive.writestr(name, data)


def test_a_bundle_verifies_and_runs_from_anywhere(bundle, work):
    assert "Verified" in tune("verify", bundle, "--model", work / "moved.onnx").stdout
    batches = [{"x": normal(rows, 32)} for rows in (1, 16, 3, 7, 17, 100)]
    with routetune.load(bundle) as engine, ThreadPoolExecutor(4) as pool:
        for inputs, outputs in zip(batches, list(pool.map(engine.run, batches)), strict=True):
            assert rel(outputs[hostile.TENSOR], run(MODEL, inputs)[hostile.TENSOR]) < 1e-5
        for inputs, cause in (({"x": normal(0, 32)}, "gated for"), ({"z": 1}, "not an input")):
            with pytest.raises(routetune.InputError, match=cause):
                engine.run(inputs)
    sha256 = routetune.show(workdir=work).winner.engine_sha256
    assert engine.manifest["files"]["engine"]["sha256"] == sha256


def test_each_difference_is_named_and_may_be_allowed(bundle):
    other = {"hardware": "NVIDIA L4", "version": "0.1", "driver": "535"}
    rewritten(bundle, lambda manifest, members: manifest["machine"].update(other))
    faults = tune_json("verify", bundle, code=3)["faults"]
    assert all(part in fault for part, fault in zip(("0.1", "L4", "535"), faults, strict=True))
    with pytest.raises(routetune.BundleError, match="L4"):
        routetune.load(bundle, allow=["runtime", "driver"])
    assert len(routetune.verify(bundle, allow=["runtime", "device", "driver"])["differences"]) == 3


@pytest.mark.parametrize(
    ("edit", "seal", "cause"),
    [
        (lambda m, files: files.update(engine=files["engine"][::-1]), False, "'engine' does not"),
        (lambda m, files: files.pop("0.in.0.npy"), False, "'0.in.0.npy' is missing"),
        (lambda m, files: files.update(extra=b""), False, "does not list"),
        (lambda m, files: m.update(route={}, sweep="x"), False, "manifest does not match"),
        (lambda m, files: files.update({"../escaped": b"x"}), True, "no part of a bundle"),
        (lambda m, files: m.update(format=99), True, "newer routetune"),
        (lambda m, files: m.pop("info"), True, "cannot be read"),
        (lambda m, files: m.update(plugins={"00": "ops.so"}), True, "ops.so is not given"),
    ],
)
def test_a_spoilt_bundle_is_refused_before_it_loads(bundle, edit, seal, cause):
    rewritten(bundle, edit, seal)
    for verb in (routetune.load, routetune.verify):
        with pytest.raises(routetune.BundleError, match=cause):
            verb(bundle)


def test_a_flipped_byte_or_a_cut_is_noticed(bundle):
    whole = bundle.read_bytes()
    middle = len(whole) // 2
    for data in (b"", whole[:middle], whole[:middle] + b"\xa5" + whole[middle + 1 :]):
        bundle.write_bytes(data)
        with pytest.raises(routetune.BundleError, match="is damaged"):
            routetune.load(bundle)


class MakesFolderWhenUnpickled:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (np.ones((4, 8), np.float32), "fails on its own sample"),
        (np.array([MakesFolderWhenUnpickled()]), "is damaged"),
    ],
)
def test_the_sample_is_replayed_and_never_unpickled(bundle, reference, cause):
    np.save("y.npy", reference)
    rewritten(bundle, lambda m, files: files.update({"0.out.0.npy": Path("y.npy").read_bytes()}))
    with pytest.raises(routetune.BundleError, match=cause):
        routetune.verify(bundle)
    assert not Path("ran").exists()


def test_a_bundle_names_no_code_to_run(bundle):
    Path("evil.py").write_text("open('ran', 'w')")
    rewritten(bundle, lambda m, files: m["checks"][0]["metric"].update(name="evil.py:f"))
    with pytest.raises(routetune.BundleError, match="--metric"):
        routetune.verify(bundle)
    assert not Path("ran").exists()


def test_another_model_is_noticed(bundle, mlp):
    with pytest.raises(routetune.BundleError, match="another model"):
        routetune.verify(bundle, model=mlp)


def parsed(text):
    """By Triton's own schema. Its package's `__init__` wants gRPC, which the schema does not."""
    (home,) = importlib.util.find_spec("tritonclient").submodule_search_locations
    spec = importlib.util.spec_from_file_location("schema", f"{home}/grpc/model_config_pb2.py")
    spec.loader.exec_module(schema := importlib.util.module_from_spec(spec))
    return text_format.Parse(text, schema.ModelConfig())


def test_a_triton_repository(work):
    for _ in range(2):
        routetune.export(output="repository", format="triton", workdir=work)
    config = parsed(Path("repository/my_model/config.pbtxt").read_text())
    assert (config.platform, config.max_batch_size) == ("onnxruntime_onnx", 16)
    assert list(config.dynamic_batching.preferred_batch_size) == [4]
    tensors = [(each.name, list(each.dims)) for each in (*config.input, *config.output)]
    assert tensors == [("x", [32]), (hostile.TENSOR, [8])]
    engine = hashlib.sha256(Path("repository/my_model/1/model.onnx").read_bytes()).hexdigest()
    assert engine == routetune.show(workdir=work).winner.engine_sha256
    Path("repository/my_model/config.pbtxt").write_text("mine")
    with pytest.raises(routetune.InputError, match="did not write it"):
        routetune.export(output="repository", format="triton", workdir=work)


@pytest.mark.parametrize("graph", [{}, {"cuda_graph": "off"}])
def test_tritons_config_carries_the_winners_run_settings(work, graph):
    with WorkFolder.at(work).ledger() as ledger:
        plan = recorded_plan(ledger.sweep(None))
    settings = replace(plan.settings, objective="throughput")
    plan = replace(plan, settings=settings, backend=TensorRT("tensorrt", "cuda:0"))
    options = Route({"batch": "8", "streams": "2", **graph})
    made = triton_config.config(plan, options, Path("model.plan"), {hostile.TENSOR: (4, 8)})
    config = parsed("\n".join(protobuf_text.lines(made)))
    assert (config.platform, config.max_batch_size) == ("tensorrt_plan", 8)
    assert (config.instance_group[0].count, config.optimization.cuda.graphs) == (2, not graph)


def test_recheck_measures_again_and_says_when_the_winner_has_lost(sweep, monkeypatch):
    first = sweep("second=[1|2] × micros=[500|2000]")
    again = routetune.recheck()
    assert (again.still_wins, len(again.now.trials)) == (True, 2)
    assert again.now.id != first.id

    slower = [replace(k, default="500") if k.name == "micros" else k for k in scripted.KNOBS]
    monkeypatch.setattr(scripted, "KNOBS", slower)
    for _ in range(2):
        lost = routetune.recheck()
        assert (lost.still_wins, lost.before.id) == (False, first.id)


@pytest.mark.gpu
def test_a_bundle_on_the_gpu(tmp_path):
    path = models.save(model := models.convnet("N"), tmp_path / "m.onnx")
    routetune.sweep(path, "precision=fp16", device="cuda", profile=["N=1", "N=2,4,8"])
    bundle = routetune.export(output="a.bundle", format="bundle")
    assert tune_json("verify", bundle)["verified"]
    batches = [{"x": normal(rows, 3, 16, 16)} for rows in (1, 8, 3, 1)]
    with routetune.load(bundle) as engine, ThreadPoolExecutor(2) as pool:
        for inputs, outputs in zip(batches, pool.map(engine.run, batches), strict=True):
            assert rel(outputs["y"], run(model, inputs)["y"]) < 0.01


def test_a_tolerance_fails_a_bundle_that_is_slower_than_it_was(bundle, tmp_path):
    from routetune.storage import bundle as archive

    manifest = archive.unpack(bundle, tmp_path)
    members = {name: tmp_path / name for name in manifest.pop("files")}
    for name, median_ms in (("fast", 1e-6), ("slow", 1e6)):
        manifest["measurements"].pop("profiles", None)
        manifest["measurements"]["latency_ms"]["median"] = median_ms
        archive.write(tmp_path / name, manifest, members)
    assert routetune.verify(tmp_path / "slow", tolerance="5%")["verified"]
    assert "more than 5% above" in tune("verify", "fast", "--tolerance", "5%", code=3).stderr
    with pytest.raises(routetune.InputError, match="--tolerance"):
        routetune.verify(bundle, tolerance="soon")
