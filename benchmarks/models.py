"""Export the benchmark models with seeded weights. Needs PyTorch, timm and transformers.

python benchmarks/models.py FOLDER [NAME ...] [--exporter dynamo]
"""

import argparse
import importlib
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

SUITE = {
    "resnet50": "ResNet-50, batch 32",
    "mobilenetv3": "MobileNetV3-large, batch 32",
    "convnext": "ConvNeXt-tiny, batch 16",
    "deeplabv3": "DeepLabV3-ResNet50, batch 4 at 512²",
    "vit": "ViT-B/16, batch 8",
    "swin": "Swin-tiny, batch 8",
    "bert": "BERT-base, 32×128",
    "gpt2": "GPT-2 prefill, 8×256",
    "t5": "T5-small encoder, 32×128",
    "whisper": "Whisper-base encoder, batch 4",
    "efficientnet": "EfficientNet-B0, batch 32",
    "segformer": "SegFormer-B1, batch 8 at 512²",
    "detector": "One-stage detector, batch 8 at 640²",
    "detr": "DETR-ResNet50, batch 2 at 800²",
    "unet": "Diffusion UNet, batch 2 at 64²",
    "wav2vec2": "wav2vec 2.0 base, 4×10 s",
    "upscaler": "Dense 4× upscaler, 256²",
    "lstm": "Two-layer BiLSTM, 32×128",
    "dlrm": "DLRM, batch 8192",
    "video": "R(2+1)D-18, 4 clips of 16×112²",
}
SMALL = {"resnet18": "ResNet-18, batch 32", "vit_tiny": "ViT-Ti/16 with 4 blocks, batch 32"}
PRETRAINED = ("minilm", "bert_pretrained")
THROUGH_DYNAMO = ("segformer", "detr", "unet", "upscaler", "dlrm")


def needs_dynamo(name):
    """The older exporter fails on several of Transformers' models."""
    return name in THROUGH_DYNAMO or name.startswith("hf.")


def write(network, path, dynamo=False, open_batch=False):
    import torch

    draft = path.with_suffix(".draft")
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            tuple(network.inputs.values()),
            draft,
            input_names=list(network.inputs),
            output_names=["output"],
            opset_version=18 if dynamo else 17,
            dynamo=dynamo,
            dynamic_axes={"image": {0: "batch"}, "output": {0: "batch"}} if open_batch else None,
            external_data=False,
            verbose=False,
        )
    draft.replace(path)


def export(name, folder, exporter=None):
    path = Path(folder) / f"{name}.onnx"
    if name == "llama":
        importlib.import_module("llama").export(path)
        return
    import networks
    import torch

    torch.set_num_threads(2)
    dynamo = exporter == "dynamo" if exporter else needs_dynamo(name)
    write(networks.make(name), path, dynamo, open_batch="dynamic" in name)


def export_all(names, folder, exporter=None):
    """Export side by side whichever of the models the folder does not hold yet."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    missing = [name for name in names if not (Path(folder) / f"{name}.onnx").exists()]
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn")) as pool:
        for job in [pool.submit(export, name, folder, exporter) for name in missing]:
            job.result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("names", nargs="*", default=list(SUITE))
    parser.add_argument("--exporter", choices=["torchscript", "dynamo"], help="for all of them")
    arguments = parser.parse_args()
    export_all(arguments.names, arguments.folder, arguments.exporter)
