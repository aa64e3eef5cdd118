"""Reads what Transformers' and sentence-transformers' files say of a model's texts."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from routetune.evaluators.data.raw.processor import TOKENIZER, Layer, TextSteps, data_library
from routetune.evaluators.model import companions, tokenizer_settings
from routetune.evaluators.model.companions import Table

MODULES, MODEL_SETTINGS = "modules.json", "config_sentence_transformers.json"
SENTENCE_SETTINGS = "sentence_*_config.json"  # Old versions named it after the encoder.
_NO_LIMIT = 1 << 20  # Transformers writes 1e30 for a tokenizer without one.
_REFUSED = dict.fromkeys(
    ("tokenizer_args", "processor_kwargs", "processing_kwargs", "tokenizer_name_or_path")
)
# In the order in which they are joined. Old versions have a flag for each.
_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU")
_POOLED = "sentence_embedding"


def steps(folder: Path, model: Table) -> TextSteps:
    """From the files in a folder that has a tokenizer, and the model's own settings."""
    tokenizer = companions.document(folder / TOKENIZER)
    tokenizer_settings.require_agreement(folder, tokenizer)
    stated = tokenizer_settings.read(folder)
    root = companions.find(folder, MODULES).parent
    found = [*folder.glob(SENTENCE_SETTINGS), *root.glob(SENTENCE_SETTINGS)]
    sentence = companions.document(found[0]) if found else {}
    if found:
        companions.refuse(found[0], sentence, _REFUSED)
    whole = companions.stated(folder, MODEL_SETTINGS)
    limits = [
        sentence.get("max_seq_length") or stated.get("model_max_length") or stated.get("max_len"),
        model.get("max_position_embeddings") or model.get("n_positions"),
    ]
    named = tokenizer_settings.special_tokens(stated)
    padding = named.get("pad_token", named.get("eos_token"))
    ids = {token["content"]: token["id"] for token in tokenizer.get("added_tokens", [])}

    def is_left(step: str) -> bool:
        side = stated.get(f"{step}_side") or (tokenizer.get(step) or {}).get("direction")
        return str(side).lower() == "left"

    plain = TextSteps(
        max_tokens=min(
            (int(each) for each in limits if each and 0 < each < _NO_LIMIT), default=None
        ),
        pad_id=ids[padding] if padding in ids else model.get("pad_token_id", 0),
        pads_left=is_left("padding"),
        cuts=bool(found or whole or (root / MODULES).is_file()),
        cuts_left=is_left("truncation"),
        prefix=whole.get("prompts", {}).get(whole.get("default_prompt_name")) or "",
        prompts={name: text or "" for name, text in whole.get("prompts", {}).items()},
        lower_case=bool(sentence.get("do_lower_case")),
        dimensions=whole.get("truncate_dim"),
    )
    return with_modules(plain, root)


def with_modules(steps: TextSteps, root: Path) -> TextSteps:
    """With all that follows the encoder."""
    modules = companions.document(root / MODULES) or [{"type": "Pooling", "path": "1_Pooling"}]
    for module in modules:
        kind, folder = module["type"].rpartition(".")[2], root / module["path"]
        if not folder.is_relative_to(root) or ".." in Path(module["path"]).parts:
            raise ValueError(f"{MODULES} names a folder outside the model's")
        stated = companions.document(folder / "config.json")
        if kind == "Pooling":
            steps = replace(
                steps, pooling=_pooling(stated), pools_prefix=stated.get("include_prompt", True)
            )
        elif layer := _layer(kind, folder, stated):
            steps = replace(steps, layers=(*steps.layers, layer))
        elif kind not in ("Transformer", "Dropout"):
            steps = replace(steps, unknown_modules=(*steps.unknown_modules, module["path"] or kind))
    return steps


def _pooling(stated: Table) -> str:
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if stated.get(f"pooling_mode_{flag}")]
    modes = stated.get("pooling_mode") or flagged or "mean"
    return modes if isinstance(modes, str) else "+".join(modes)


def _layer(kind: str, folder: Path, stated: Table) -> Layer | None:
    """None for a module that cannot be run without its library."""
    ends = {stated.get(f"module_{end}_name") or _POOLED for end in ("input", "output")}
    if ends != {_POOLED} or stated.get("use_residual"):
        return None
    if kind == "Normalize":
        return Layer(kind)
    activation = stated.get("activation_function", "Tanh").rpartition(".")[2]
    file = folder / "model.safetensors"
    if kind != "Dense" or activation not in _ACTIVATIONS or not file.is_file():
        return None
    try:
        tensors = data_library("safetensors.numpy").load_file(file)
    except data_library("safetensors").SafetensorError as error:
        raise ValueError(f"{file}: {error}") from None
    weight = tensors["linear.weight"]
    bias = tensors.get("linear.bias", np.zeros(len(weight)))
    return Layer(activation, *(each.astype("<f4").tobytes() for each in (weight, bias)))
