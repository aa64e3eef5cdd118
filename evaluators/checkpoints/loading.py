"""Loads a Transformers checkpoint in fp32, from safetensors, with none of its own code."""

import re
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from routetune.evaluators.checkpoints import adapters
from routetune.evaluators.checkpoints.contents import needs_own_code
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.model.companions import document

LOCAL = {"trust_remote_code": False, "local_files_only": True}
# Eager attention exports as the plain products that the rewrites and the runtimes recognise.
WEIGHTS = {"use_safetensors": True, "dtype": torch.float32, "attn_implementation": "eager"}
_HEADS = (
    r"For(Sequence|Token|Image)Classification\w*$|ForQuestionAnswering$|ForMaskedLM$"
    r"|ForObjectDetection$|ForSemanticSegmentation$"
)
_CAUSAL = r"ForCausalLM$|LMHeadModel$"
_CTC = r"ForCTC$"
_ENCODER_DECODER = r"ForConditionalGeneration$"
# The pooler is left out of the export, and only training masks a speech model's frames.
_UNUSED_WEIGHTS = r"^pooler\.|masked_spec_embed$"


def load(folder: Path) -> Any:
    """The model, with the head that it was saved with. Other heads than these are refused."""
    stated = document(folder / "config.json")
    if stated["model_type"] not in transformers.CONFIG_MAPPING and "auto_map" in stated:
        raise needs_own_code(folder)
    if stated.get("quantization_config"):
        raise ModelError(f"The checkpoint in {folder} is quantized. Sweep the original one.")
    configuration = transformers.AutoConfig.from_pretrained(folder, **LOCAL)
    name = (configuration.architectures or ["AutoModel"])[0]
    if not hasattr(transformers, name):
        raise needs_own_code(folder)
    kinds = _ENCODER_DECODER if configuration.is_encoder_decoder else f"{_CAUSAL}|{_CTC}|Model$"
    if not re.search(f"{_HEADS}|{kinds}", name):
        raise not_exported(name)
    load = partial(getattr(transformers, name).from_pretrained, output_loading_info=True)
    model, found = adapters.loaded(folder, partial(load, **LOCAL, **WEIGHTS), lambda both: both[0])
    if missing := sorted(k for k in found["missing_keys"] if not re.search(_UNUSED_WEIGHTS, k)):
        raise ModelError(
            f"The checkpoint in {folder} lacks weights that {name} needs: {some(missing, 3)}. "
            "Save the whole model again."
        )
    return model.eval()


def copy_settings(folder: Path, target: Path) -> None:
    """Put the model's own settings beside its export, where a sweep reads them."""
    for path in folder.glob("*config*.json"):
        if not path.name.startswith("adapter_"):
            shutil.copyfile(path, target / path.name)


def is_causal(model: Any) -> bool:
    """Whether it is a language model that generates text."""
    return re.search(_CAUSAL, type(model).__name__) is not None


def is_encoder_decoder(model: Any) -> bool:
    """Whether it generates an answer to a text or a clip."""
    takes_known_input = model.main_input_name in ("input_ids", "input_features")
    return takes_known_input and re.search(_ENCODER_DECODER, type(model).__name__) is not None


def not_exported(name: str) -> ModelError:
    """The error for a kind of model that has no exporter here."""
    return ModelError(
        f"{name} is not a text encoder, an image classifier, a detector, a semantic segmenter, a "
        "language model or a speech model, which are the kinds that routetune exports. Export it "
        "to ONNX yourself, and sweep that file."
    )
