"""Seeded image checkpoints, whose exports are held to their own libraries' answers."""

from pathlib import Path

import numpy as np
import pytest

from routetune import InputError
from routetune.evaluators.checkpoints.contents import MODEL, NOTES, Checkpoint
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.tasks.segment import task as segmenting
from support import vision
from support.heads import planned

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from routetune.evaluators.checkpoints import answers, exporting, images  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
RESNET = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "layer_type": "basic"}


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    torch.manual_seed(0)


def exported(model, processor):
    model.save_pretrained("saved")
    processor.save_pretrained("saved")
    exporting.export(Checkpoint.at(Path("saved")), Path("export").absolute())
    assert "2 test calls were answered" in Path("export", NOTES).read_text()
    return planned(Path("export", MODEL).absolute(), vision.photos(Path("photos")))


def test_detr_is_exported_for_images_of_any_proportions():
    sizes = {"d_model": 8, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "num_queries": 5}
    configuration = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(**RESNET, out_features=["stage1"]),
        **{f"{part}_attention_heads": 2 for part in ("encoder", "decoder")},
        **{"encoder_layers": 0, "decoder_layers": 1, **sizes},
        id2label=vision.NAMES,
        init_std=0.5,
    )
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 80, "longest_edge": 130})
    info = exported(transformers.DetrForObjectDetection(configuration), processor).workload.info
    assert info.task == "detect"
    assert info.profile.max["pixel_values"] == (1, 3, 130, 130)


def test_a_segformer_s_maps_are_held_to_its_library_s(monkeypatch):
    stage = {"depths": [1], "sr_ratios": [1], "hidden_sizes": [8], "num_attention_heads": [1]}
    configuration = transformers.SegformerConfig(
        **stage,
        **{"num_encoder_blocks": 1, "patch_sizes": [7], "strides": [4], "mlp_ratios": [1]},
        decoder_hidden_size=8,
        id2label=vision.NAMES,
        initializer_range=0.5,
    )
    model = transformers.SegformerForSemanticSegmentation(configuration).eval()
    sweep = exported(model, transformers.SegformerImageProcessor(size={"height": 32, "width": 48}))
    assert sweep.workload.info.task == "segment"

    right = segmenting.class_map
    monkeypatch.setattr(segmenting, "class_map", lambda *given: np.roll(right(*given), 3))
    export = Path("export").absolute()
    with torch.no_grad(), pytest.raises(InputError, match="and its own library with"):
        questions = images.transformers_model(model, Path("saved"), export).questions
        answers.compared(export, {MODEL: Reference(export / MODEL)}, questions, Path("saved"))


def test_an_encoder_is_pooled_as_its_library_pools_it():
    model = transformers.ResNetModel(transformers.ResNetConfig(**RESNET))
    sweep = exported(model, transformers.ConvNextImageProcessor(size={"shortest_edge": 32}))
    assert sweep.workload.info.task == "embed"
    assert Processor.load(Path("export")).image.pooling == "mean"
