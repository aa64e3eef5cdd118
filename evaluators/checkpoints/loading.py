"""Loads a Transformers checkpoint in fp32, from safetensors, with none of its own code."""

import enum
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
from routetune.evaluators.model import generation_settings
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
_RECURRENT = r"linear_attention|mamba|conv|hybrid"
# The pooler is left out of the export, and only training masks a speech model's frames.
_UNUSED_WEIGHTS = r"^pooler\.|masked_spec_embed$"


class Kind(enum.Enum):
    """Which exporter takes a model."""

    CAUSAL = enum.auto()
    ENCODER_DECODER = enum.auto()
    TEXT = enum.auto()
    IMAGE = enum.auto()
    SPEECH = enum.auto()


_BY_INPUT = {"input_ids": Kind.TEXT, "pixel_values": Kind.IMAGE, "input_values": Kind.SPEECH}


def configuration_of(folder: Path) -> Any:
    """The model's configuration, if an installed library could load it as plain weights."""
    stated = document(folder / "config.json")
    if stated["model_type"] not in transformers.CONFIG_MAPPING:
        if "auto_map" in stated:
            raise needs_own_code(folder)
        raise ModelError(
            f"Transformers {transformers.__version__} knows no model of the type "
            f"'{stated['model_type']}'. Upgrade it, or export the model to ONNX yourself."
        )
    if stated.get("quantization_config"):
        raise ModelError(f"The checkpoint in {folder} is quantized. Sweep the original one.")
    adapters.settings_of(folder)
    return transformers.AutoConfig.from_pretrained(folder, **LOCAL)


def recognise(folder: Path) -> tuple[Any, Kind]:
    """The class that it was saved with, and its kind. This reads no weights."""
    configuration = configuration_of(folder)
    named = next(iter(configuration.architectures or ()), None)
    if named and not hasattr(transformers, named):
        raise needs_own_code(folder)
    own = getattr(transformers, named) if named else _bare_class(configuration)
    kind = _kind(own, configuration)
    if kind is None:
        raise not_exported(own.__name__)
    if kind in (Kind.CAUSAL, Kind.ENCODER_DECODER):
        generation_settings.read(folder)  # It refuses those that cannot be applied.
    return own, kind


def _bare_class(configuration: Any) -> Any:
    found = transformers.MODEL_MAPPING[type(configuration)]
    return found[0] if isinstance(found, tuple) else found


def _kind(own: Any, configuration: Any) -> Kind | None:
    name, takes = own.__name__, own.main_input_name
    if configuration.is_encoder_decoder and re.search(_ENCODER_DECODER, name):
        return Kind.ENCODER_DECODER if takes in ("input_ids", "input_features") else None
    if not configuration.is_encoder_decoder and re.search(_CAUSAL, name):
        layers = getattr(configuration, "layer_types", None) or ()
        return None if any(re.match(_RECURRENT, layer) for layer in layers) else Kind.CAUSAL
    is_encoder = not configuration.is_encoder_decoder and re.search(f"{_CTC}|Model$", name)
    if not (is_encoder or re.search(_HEADS, name)):
        return None
    if takes == "input_ids" and hasattr(configuration, "vision_config"):
        return None
    return _BY_INPUT.get(takes) if isinstance(takes, str) else None


def load(folder: Path) -> Any:
    """The model, with the head that it was saved with."""
    own, _ = recognise(folder)
    name = own.__name__
    load = partial(own.from_pretrained, output_loading_info=True)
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


def not_exported(name: str) -> ModelError:
    """The error for a kind of model that has no exporter here."""
    return ModelError(
        f"{name} is not a text encoder, an image classifier, a detector, a semantic segmenter, a "
        "language model with a key-value cache or a speech model, which are the kinds that "
        "routetune exports. Export it to ONNX yourself, and sweep that file."
    )
