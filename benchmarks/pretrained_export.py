"""Export the pretrained models of pretrained.py. Needs PyTorch, timm and transformers.

distilgpt2 comes from Optimum:

    optimum-cli export onnx -m distilbert/distilgpt2 --task text-generation-with-past \\
        FOLDER/distilgpt2
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
import transformers as hf

SENTENCES = [
    "The ferry leaves the harbour at six and reaches the island before dark.",
    "Add the flour slowly, then knead the dough until it no longer sticks.",
    "Nobody expected the old bridge to outlast the flood.",
    "Interest rates rose for the third time this year.",
]


class Picked(torch.nn.Module):
    """Takes a model's inputs by position, and gives the one output that `pick` chooses."""

    def __init__(self, model, pick):
        super().__init__()
        self.model, self.pick = model, pick

    def forward(self, *values):
        return self.pick(self.model(*values))


def export(model, inputs, pick, path):
    names = {"input_names": list(inputs), "output_names": ["output"]}
    wrapped = Picked(model, pick).eval()
    torch.onnx.export(
        wrapped, tuple(inputs.values()), path, opset_version=17, dynamo=False, **names
    )


def tokens(name, length):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    return dict(tokenizer(SENTENCES, padding="max_length", max_length=length, return_tensors="np"))


def main(folder):
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    folder.mkdir(parents=True, exist_ok=True)
    image = {"image": torch.randn(1, 3, 224, 224)}
    export(
        timm.create_model("resnet50.a1_in1k", pretrained=True),
        image,
        lambda y: y,
        folder / "resnet50.onnx",
    )
    vit = hf.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    export(vit, image, lambda y: y[0], folder / "vit.onnx")
    np.savez(folder / "t5.npz", **(text := tokens("google-t5/t5-small", 24)))
    inputs = {name: torch.from_numpy(value) for name, value in text.items()}
    export(
        hf.T5EncoderModel.from_pretrained("google-t5/t5-small"),
        inputs,
        lambda y: y[0],
        folder / "t5.onnx",
    )
    np.savez(folder / "minilm.npz", **tokens("sentence-transformers/all-MiniLM-L6-v2", 32))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
