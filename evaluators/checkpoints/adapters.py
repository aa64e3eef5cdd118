"""Merges a LoRA adapter that was saved beside its base model's weights."""

import math
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch

from routetune.evaluators.checkpoints.contents import ADAPTER, ADAPTER_SETTINGS
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import companions

# Each with the value at which it does nothing.
_REFUSED = {
    "peft_type": "LORA",
    **dict.fromkeys(("use_dora", "use_qalora", "lora_bias", "ensure_weight_tying"), False),
    **dict.fromkeys(("rank_pattern", "alpha_pattern", "layer_replication", "target_parameters")),
    **dict.fromkeys(("alora_invocation_tokens", "trainable_token_indices", "arrow_config")),
}
# The others, such as PiSSA, change the base weights as the adapter is loaded.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


def settings_of(folder: Path) -> companions.Table:
    """Those of any adapter in the folder. One that cannot be merged is refused."""
    path = folder / ADAPTER_SETTINGS
    stated: companions.Table = companions.document(path)
    companions.refuse(path, stated, _REFUSED)
    if stated.get("init_lora_weights", True) not in _PLAIN_STARTS:
        companions.refuse(path, stated, {"init_lora_weights": True})
    return stated


def loaded(folder: Path, load: Callable[[Path], Any], base: Callable[[Any], Any]) -> Any:
    """What `load` gives, with any adapter merged into the Transformers model that `base` finds."""
    path = folder / ADAPTER_SETTINGS
    if not path.is_file():
        return load(folder)
    stated = settings_of(folder)
    if not (folder / ADAPTER).is_file():
        raise ModelError(f"{path} has no {ADAPTER} beside it. Save the adapter as safetensors.")
    # The libraries would apply the adapter too where PEFT is installed, so they do not see it.
    with tempfile.TemporaryDirectory() as bare:
        for file in folder.iterdir():
            if not file.name.startswith("adapter_"):
                Path(bare, file.name).symlink_to(file.absolute())
        model = load(Path(bare))
    _merge(base(model), folder / ADAPTER, stated)
    return model


def _merge(model: Any, path: Path, stated: companions.Table) -> None:
    """Whole tensors in the file, such as a classifier's, take the place of the model's."""
    weights = model.state_dict()
    shared = [each.data_ptr() for each in weights.values()]
    tensors = safetensors.torch.load_file(path)
    rank = stated.get("r", 8)
    scale = stated.get("lora_alpha", 8) / (math.sqrt(rank) if stated.get("use_rslora") else rank)
    for name, value in sorted(tensors.items(), key=lambda each: ".lora_" in each[0]):
        own = weights.get(re.sub(r"^base_model\.model\.|\.lora_[AB]|\.base_layer", "", name))
        if own is None or shared.count(own.data_ptr()) > 1:
            raise ModelError(
                f"{path} holds {name}, which cannot be merged into {type(model).__name__}. Merge "
                "it with PEFT's merge_and_unload, and save the result."
            )
        if ".lora_A" in name:
            change = scale * tensors[name.replace(".lora_A", ".lora_B")].float() @ value.float()
            is_transposed = type(model.get_submodule(_module_of(name))).__name__ == "Conv1D"
            own += change.T if is_transposed else change
        elif ".lora_B" not in name:
            own.copy_(value)


def _module_of(name: str) -> str:
    return name.removeprefix("base_model.model.").partition(".lora_")[0]
