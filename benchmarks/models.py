"""Export the benchmark models with seeded weights. Needs PyTorch, timm and transformers.

    python benchmarks/models.py FOLDER [NAME ...] [--half] [--exporter dynamo]

`--half` also writes the hand-made baselines: the model cast to half before export, once with
fp32 inputs and outputs as the original has (NAME.half.onnx), and once with half ones
(NAME.half_io.onnx).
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
}
SMALL = {"resnet18": "ResNet-18, batch 32", "vit_tiny": "ViT-Ti/16 with 4 blocks, batch 32"}


def vision_model(name):
    import timm
    import torch
    import torchvision

    if name == "deeplabv3":
        model = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)
        return model, {"image": torch.randn(4, 3, 512, 512)}, lambda output: output["out"]
    architecture, batch, options = {
        "resnet50": ("resnet50", 32, {"zero_init_last": False}),
        "resnet50_dynamic": ("resnet50", 8, {"zero_init_last": False}),
        "resnet18": ("resnet18", 32, {"zero_init_last": False}),
        "mobilenetv3": ("mobilenetv3_large_100", 32, {}),
        "convnext": ("convnext_tiny", 16, {"ls_init_value": 0.3}),
        "vit": ("vit_base_patch16_224", 8, {}),
        "vit_tiny": ("vit_tiny_patch16_224", 32, {"depth": 4}),
        "swin": ("swin_tiny_patch4_window7_224", 8, {}),
    }[name]
    model = timm.create_model(architecture, **options)
    return model, {"image": torch.randn(batch, 3, 224, 224)}, lambda output: output


def transformers_model(name):
    import torch
    import transformers as hf

    def tokens(batch, length):
        ids = torch.randint(0, 30000, (batch, length))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    if name == "bert":
        model, inputs = hf.BertModel(hf.BertConfig(), add_pooling_layer=False), tokens(32, 128)
    elif name == "gpt2":
        model, inputs = hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False)), tokens(8, 256)
    elif name == "t5":
        model, inputs = hf.T5EncoderModel(hf.T5Config()), tokens(32, 128)
    else:
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        config = hf.WhisperConfig(
            d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048
        )
        model, inputs = WhisperEncoder(config), {"input_features": torch.randn(4, 80, 3000)}
    return model, inputs, lambda output: output[0]


def seed_weights(model, inputs):
    """Give the model the scale of a trained one.

    Fresh biases and norms are all zeros or ones, which exporters merge and compilers drop. Fresh
    BatchNorm statistics let activations vanish or explode, so they are taken from a real pass.
    """
    import torch

    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.add_(0.02 * torch.randn_like(parameter))
        for norm in norms:
            # With zero shifts, a random BatchNorm network is chaotic: it multiplies any rounding
            # error at every layer, as a trained one does not.
            norm.weight.mul_(0.5)
            norm.bias.add_(0.5)
            norm.momentum = 1.0
            norm.train()
        if norms:
            model(*(value[:16] for value in inputs.values()))
        for norm in norms:
            # Noise images all pool to one value, where real ones differ. Dividing by so small a
            # variance would magnify rounding a hundredfold.
            norm.running_var.add_(0.25 * norm.running_mean**2)
    model.eval()


def wrap(model, inputs, pick, cast):
    """Give every model one calling form: positional tensors in, one tensor out."""
    import torch

    class Wrapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *values):
            if cast:
                values = [v.half() if v.is_floating_point() else v for v in values]
            if "image" in inputs:
                output = pick(self.model(*values))
            else:
                output = pick(self.model(**dict(zip(inputs, values, strict=True))))
            return output.float() if cast else output

    return Wrapped().eval()


def finish_halving(path, half_output=False):
    """Make the fp32 constants and inner casts of a half export half too.

    The TorchScript exporter turns a bool attention mask into fp32 constants, and widens all that
    they reach. That mixes the types of a LayerNormalization, which TensorRT refuses.
    """
    import onnx_ir as ir

    model, wide, half = ir.load(path), ir.DataType.FLOAT, ir.DataType.FLOAT16
    for weight in model.graph.initializers.values():
        if weight.dtype == wide:
            weight.const_value = ir.tensor(weight.const_value.numpy().astype("float16"))
            weight.dtype = half
    for node in model.graph:
        value, to = node.attributes.get_tensor("value"), node.attributes.get_int("to")
        if value is not None and value.dtype == wide:
            node.attributes.add(ir.AttrTensor("value", ir.tensor(value.numpy().astype("float16"))))
        elif to == wide and not node.outputs[0].is_graph_output():
            node.attributes.add(ir.AttrInt64("to", half))
    model.graph.outputs[0].dtype = half if half_output else wide
    ir.save(model, path)


def export(name, folder, half=False, exporter="torchscript"):
    import torch

    if name == "llama":
        return importlib.import_module("llama").export(Path(folder) / "llama.onnx")
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_num_threads(2)
    is_vision = name not in ("bert", "gpt2", "t5", "whisper")
    model, inputs, pick = (vision_model if is_vision else transformers_model)(name)
    # Tracing only needs shapes, and half-precision kernels are very slow on a CPU.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_grad_enabled(False)
    seed_weights(model.eval(), inputs)
    model.to(device)

    def write(suffix, values, cast=False):
        torch.onnx.export(
            wrap(model, inputs, pick, cast),
            tuple(value.to(device) for value in values),
            Path(folder) / f"{name}{suffix}.onnx",
            input_names=list(inputs),
            output_names=["output"],
            opset_version=18 if exporter == "dynamo" else 17,
            dynamo=exporter == "dynamo",
            dynamic_axes={"image": {0: "batch"}, "output": {0: "batch"}}
            if "dynamic" in name
            else None,
            external_data=False,
            verbose=False,
        )

    write("", inputs.values())
    if half:
        model.half()
        write(".half", inputs.values(), cast=True)
        write(".half_io", [v.half() if v.is_floating_point() else v for v in inputs.values()])
        if name in ("bert", "gpt2") and exporter == "torchscript":
            finish_halving(Path(folder) / f"{name}.half.onnx")
            finish_halving(Path(folder) / f"{name}.half_io.onnx", half_output=True)


def export_all(names, folder, half=False, exporter="torchscript"):
    """Export side by side whichever of the models the folder does not hold yet."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    last = ".half_io.onnx" if half else ".onnx"
    missing = [name for name in names if not (Path(folder) / f"{name}{last}").exists()]
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn")) as pool:
        for job in [pool.submit(export, name, folder, half, exporter) for name in missing]:
            job.result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("names", nargs="*", default=list(SUITE))
    parser.add_argument("--half", action="store_true")
    parser.add_argument("--exporter", choices=["torchscript", "dynamo"], default="torchscript")
    arguments = parser.parse_args()
    export_all(arguments.names, arguments.folder, arguments.half, arguments.exporter)
