import shutil
from pathlib import Path

import pytest

import routetune
from routetune.configs.settings import Settings
from routetune.formats import triton
from support import models

EXPORT = Path("/cache/exports/0123/model.onnx")


def exported_from(path):
    return Settings(model=EXPORT, given=Settings(model=Path(path)))


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        (Settings(model=Path("/m/my model.onnx")), "my_model"),
        (exported_from("/m/Qwen2.5-0.5B"), "Qwen2_5-0_5B"),
        (exported_from("/m/bert/runs/.."), "bert"),
        (exported_from("/m/bert/model.safetensors"), "bert"),
        (exported_from("/m/net.pt2"), "net"),
        (Settings(model=EXPORT, hub="intfloat/e5-small@c0ffee/model.safetensors"), "e5-small"),
        (Settings(model=EXPORT, hub="a/bert@c0ffee/model.safetensors.index.json"), "bert"),
        (Settings(model=EXPORT, hub="a/bert@c0ffee/onnx/model.onnx"), "bert"),
        (Settings(model=EXPORT, hub="a/clip@c0ffee/onnx/text_model.onnx"), "clip_text_model"),
    ],
)
def test_a_model_is_named_as_its_user_named_it(settings, name):
    assert triton.model_name(settings) == name


def test_only_the_same_models_folder_is_replaced():
    def export(path, seed):
        Path(path).parent.mkdir(exist_ok=True)
        routetune.sweep(models.save(models.mlp(seed=seed), Path(path)), "fusion=all", device="cpu")
        routetune.export(output="repository", format="triton")
        return served.read_bytes()

    served = Path("repository/model/1/model.onnx")
    first = export("a/model.onnx", seed=0)
    with pytest.raises(routetune.InputError, match="exported from another model.*Rename"):
        export("b/model.onnx", seed=1)
    assert served.read_bytes() == first
    retrained = export("a/model.onnx", seed=2)
    assert retrained != first
    shutil.rmtree(".tune")
    assert export("moved/model.onnx", seed=2) == retrained
