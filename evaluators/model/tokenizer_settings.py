"""What a model's files say of its tokenizer, beside `tokenizer.json`."""

from pathlib import Path
from typing import Any

from routetune.evaluators.model import companions
from routetune.evaluators.model.companions import TOKENIZER, Table

FILES = ("tokenizer_config.json", "special_tokens_map.json")
# Transformers' classes build these steps anew from their settings, whatever tokenizer.json says.
_REBUILT = {
    "do_lower_case": ("normalizer", "BertNormalizer", "lowercase"),
    "strip_accents": ("normalizer", "BertNormalizer", "strip_accents"),
    "tokenize_chinese_chars": ("normalizer", "BertNormalizer", "handle_chinese_chars"),
    "add_prefix_space": ("pre_tokenizer", "ByteLevel", "add_prefix_space"),
}
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")


def read(folder: Path) -> dict[str, Any]:
    """The settings of both files. The map wins only over a configuration of the old form."""
    own, mapped = (companions.stated(folder, name) for name in FILES)
    return mapped | own if "added_tokens_decoder" in own else own | mapped


def special_tokens(stated: Table) -> dict[str, str]:
    """Each by its name, such as `bos_token`."""
    extra = stated.get("extra_special_tokens")
    named = {name: value for name, value in stated.items() if name.endswith("_token")}
    named |= extra if isinstance(extra, dict) else {}
    texts = {name: v["content"] if isinstance(v, dict) else v for name, v in named.items()}
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def require_agreement(folder: Path, tokenizer: Table) -> None:
    """Refuse a setting by which Transformers would make other tokens than this tokenizer does."""
    stated = read(folder)
    held = {
        name: tokenizer[step].get(key)
        for name, (step, kind, key) in _REBUILT.items()
        if (tokenizer.get(step) or {}).get("type") == kind
        and stated.get("tokenizer_class") not in _GENERIC_CLASSES
    }
    if "strip_accents" in held and held["strip_accents"] is None:
        held["strip_accents"] = held["do_lower_case"]
    known = {token["content"] for token in tokenizer.get("added_tokens") or ()}
    added = [token["content"] for token in stated.get("added_tokens_decoder", {}).values()]
    stated["added_tokens_decoder"] = [token for token in added if token not in known]
    held["added_tokens_decoder"] = None
    where = f"{companions.find(folder, FILES[0])}, unlike {TOKENIZER},"
    companions.refuse(where, stated, held)
