"""What a language model's own files say of generating with it."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from routetune.configs import encoding
from routetune.evaluators.model import companions
from routetune.evaluators.model.companions import Table

FILES = ("config.json", "genai_config.json", "generation_config.json")
# Each with the value at which it does nothing.
REFUSED = {
    **dict.fromkeys(("num_beams", "num_return_sequences", "guidance_scale"), 1),
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "penalty_alpha": 0,
    **dict.fromkeys(("sequence_bias", "exponential_decay_length_penalty", "watermarking_config")),
    **dict.fromkeys(("constraints", "force_words_ids", "dola_layers", "max_time")),
    **dict.fromkeys(("token_healing", "return_timestamps", "condition_on_prev_tokens"), False),
    **dict.fromkeys(("no_speech_threshold", "logprob_threshold", "compression_ratio_threshold")),
}
# Old versions of Transformers wrote this length into every config.json.
_UNSET_MAX_LENGTH = 20


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What is done between the logits and the answer. Most names are Transformers'."""

    repetition_penalty: float = 1
    no_repeat_ngram_size: int = 0
    bad_words_ids: tuple[tuple[int, ...], ...] = ()
    suppressed: tuple[int, ...] = ()
    suppressed_first: tuple[int, ...] = ()
    forced_bos_token_id: int | None = None
    forced_eos_token_id: tuple[int, ...] = ()
    min_length: int = 0
    min_new_tokens: int | None = None
    max_length: int | None = None
    max_new_tokens: int | None = None
    stop_strings: tuple[str, ...] = ()
    clean_up_tokenization_spaces: bool = False
    not_applied: tuple[str, ...] = ()
    """Settings that a call of `generate` gives for itself, or that only pipelines read."""

    def notes(self) -> list[str]:
        """What a sweep tells the user of them."""
        unused = ", ".join(self.not_applied)
        return [f"Answers take the likeliest token, without the model's {unused}."] * bool(unused)


@dataclass(frozen=True)
class Generation:
    """The settings of one model."""

    stop_tokens: tuple[int, ...]
    max_context: int | None
    rope_limit: int | None
    """The length past which its rotary factors change, which makes its cache stale."""
    head_size: int
    rules: Rules


def read(folder: Path) -> Generation:
    """Read whichever of the files are there. A later one overrides an earlier one."""
    with companions.reading(folder):
        model, genai, generation = (companions.stated(folder, name) for name in FILES)
        stated = model | genai.get("model", {}) | generation
        lengths = ("context_length", "max_position_embeddings", "n_positions")
        found = {
            "stop_tokens": _listed(stated.get("eos_token_id")),
            "max_context": next(filter(None, map(stated.get, lengths)), None),
            "rope_limit": _rope_limit(model),
            "head_size": genai.get("model", {}).get("decoder", {}).get("head_size", 0),
            "rules": _rules(folder, model, genai.get("search", {}), generation),
        }
        return encoding.from_json(found, Generation)


def _rules(folder: Path, model: Table, search: Table, generation: Table) -> dict[str, Any]:
    """As in Transformers, config.json counts only where there is no file for generation."""
    name, stated = (FILES[2], generation) if generation else (FILES[0], model)
    companions.refuse(companions.find(folder, name), stated, REFUSED)
    companions.refuse(companions.find(folder, FILES[1]), search, REFUSED)
    stated = {**search, **stated}
    if stated.get("max_length") == _UNSET_MAX_LENGTH and not generation:
        del stated["max_length"]
    if stated.get("force_bos_token_to_be_generated") and not generation:
        stated["forced_bos_token_id"] = stated["bos_token_id"]
    tasks = model.get("task_specific_params", {})
    searched = [task for task, own in tasks.items() if own.get("num_beams", 1) > 1]
    return {each.name: stated[each.name] for each in fields(Rules) if each.name in stated} | {
        "suppressed": stated.get("suppress_tokens", []),
        "suppressed_first": stated.get("begin_suppress_tokens", []),
        "forced_eos_token_id": _listed(stated.get("forced_eos_token_id")),
        "stop_strings": _listed(stated.get("stop_strings")),
        "clean_up_tokenization_spaces": _cleans_up(folder),
        "not_applied": [
            *(["do_sample"] if stated.get("do_sample") else []),
            *([f"task_specific_params (num_beams for {', '.join(searched)})"] if searched else []),
        ],
    }


def _cleans_up(folder: Path) -> bool:
    """Transformers passes over this setting for BPE, whose spaces are all meant."""
    if not companions.stated(folder, "tokenizer_config.json").get("clean_up_tokenization_spaces"):
        return False
    return "merges" not in companions.stated(folder, companions.TOKENIZER).get("model", {})


def _rope_limit(model: Table) -> Any:
    rope = {**model, **model.get("rope_scaling", {}), **model.get("rope_parameters", {})}
    kind = rope.get("rope_type") or rope.get("type")
    if kind in ("longrope", "su"):
        return rope.get("original_max_position_embeddings") or rope["max_position_embeddings"]
    return rope["max_position_embeddings"] if kind == "dynamic" else None


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
