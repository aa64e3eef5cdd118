"""Models whose weights lie in other files, from file to export."""

from pathlib import Path

import onnx
import pytest

import routetune
from routetune.evaluators.backends.ort import building
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.model import files
from routetune.evaluators.model.reference import Reference
from routetune.storage.engines import EngineStore
from support import cases, models
from support.models import normal, run, save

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
