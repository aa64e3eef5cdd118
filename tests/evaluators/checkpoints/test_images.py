"""Seeded image checkpoints, whose exports are held to their own libraries' answers."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from routetune import InputError
from routetune.evaluators.checkpoints.contents import MODEL, NOTES, Checkpoint
from routetune.evaluators.data.raw import configuration, pixels
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.tasks.detect.detections import detections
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
    stated = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(**RESNET, out_features=["stage1"]),
        **{f"{part}_attention_heads": 2 for part in ("encoder", "decoder")},
        **{"encoder_layers": 0, "decoder_layers": 1, **sizes},
        id2label=vision.NAMES,
        init_std=0.5,
    )
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 80, "longest_edge": 130})
    info = exported(transformers.DetrForObjectDetection(stated), processor).workload.info
    assert info.task == "detect"
    assert info.profile.max["pixel_values"] == (1, 3, 130, 130)


def test_a_segformer_s_maps_are_held_to_its_library_s(monkeypatch):
    stage = {"depths": [1], "sr_ratios": [1], "hidden_sizes": [8], "num_attention_heads": [1]}
    stated = transformers.SegformerConfig(
        **stage,
        num_encoder_blocks=1,
        patch_sizes=[7],
        strides=[4],
        mlp_ratios=[1],
        decoder_hidden_size=8,
        id2label=vision.NAMES,
        initializer_range=0.5,
    )
    model = transformers.SegformerForSemanticSegmentation(stated).eval()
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


@pytest.mark.parametrize("kind", ["Detr", "Yolos", "ConditionalDetr", "DeformableDetr", "RTDetr"])
def test_each_detector_s_sizes_and_detections_are_its_processor_s(tmp_path, kind):
    size = {"shortest_edge": 96, "longest_edge": 160}
    own = getattr(transformers, f"{kind}ImageProcessor")(size=size)
    own.save_pretrained(tmp_path)
    steps = configuration.read(tmp_path).image
    for sides in np.random.default_rng(0).integers(90, 200, (40, 2)).tolist():
        expected = own(vision.picture(size=tuple(sides)))["pixel_values"][0].shape[1:]
        assert pixels.placement(tuple(sides), steps).frame == tuple(expected)[::-1]

    outputs = {"logits": 2 * torch.randn(1, 300, 4), "pred_boxes": torch.rand(1, 300, 4)}
    (expected,) = own.post_process_object_detection(SimpleNamespace(**outputs), 0.5, [(1, 1)])
    rows = np.column_stack([expected[key] for key in ("boxes", "scores", "labels")])
    found = detections(steps.detector, {name: v[0].numpy() for name, v in outputs.items()}, 0.5)
    np.testing.assert_allclose(found, rows[np.argsort(-rows[:, 4])], atol=1e-6)
