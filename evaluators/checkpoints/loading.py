"""Loads a Transformers checkpoint in fp32, from safetensors, with none of its own code."""

import re
from pathlib import Path
from typing import Any

import torch
import transformers

from routetune.evaluators.checkpoints.contents import needs_own_code
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.processing.configuration import document

LOCAL = {"trust_remote_code": False, "local_files_only": True}
# Eager attention exports as the plain products that the rewrites and the runtimes recognise.
WEIGHTS = {"use_safetensors": True, "dtype": torch.float32, "attn_implementation": "eager"}
_HEADS = r"For(Sequence|Token|Image)Classification\w*$|ForQuestionAnswering$|ForMaskedLM$"
_CAUSAL = r"ForCausalLM$|LMHeadModel$"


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
    is_known = re.search(f"{_HEADS}|{_CAUSAL}|Model$", name)
    if not is_known or (configuration.is_encoder_decoder and not re.search(_HEADS, name)):
        raise not_exported(name)
    model, found = getattr(transformers, name).from_pretrained(
        folder, output_loading_info=True, **LOCAL, **WEIGHTS
    )
    # The pooler is left out of the export.
    if missing := sorted(key for key in found["missing_keys"] if not key.startswith("pooler.")):
        raise ModelError(
            f"The checkpoint in {folder} lacks weights that {name} needs: {some(missing, 3)}. "
            "Save the whole model again."
        )
    return model.eval()


def is_causal(model: Any) -> bool:
    """Whether it is a language model that generates text."""
    return re.search(_CAUSAL, type(model).__name__) is not None


def output_names(answer: Any) -> list[str]:
    """The logits of a model with a head, or else its last hidden state."""
    names = [name for name in ("logits", "start_logits", "end_logits") if name in answer]
    return names or ["last_hidden_state"]


def not_exported(name: str) -> ModelError:
    """The error for a kind of model that has no exporter here."""
    return ModelError(
        f"{name} is not a text encoder, an image classifier or a causal language model, which are "
        "the kinds that routetune exports. Export it to ONNX yourself, and sweep that file."
    )
