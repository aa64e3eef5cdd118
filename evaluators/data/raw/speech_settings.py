"""Reads what Transformers' files say of a model's audio, and of an encoder-decoder's answers."""

import re
from collections.abc import Mapping
from typing import Any

from routetune.evaluators.data.raw.processor import AnswerSteps, AudioSteps, MelSteps
from routetune.evaluators.errors import ModelError

Table = Mapping[str, Any]
_LONGEST_CLIP_S = 30
_SHORTEST_CLIP_S = 0.1
_USUAL_ANSWER_TOKENS = 512
# Each with the value at which it does nothing.
_NOT_APPLIED = {
    "num_beams": 1,
    "do_sample": False,
    "min_length": 0,
    "no_repeat_ngram_size": 0,
    "repetition_penalty": 1,
    "bad_words_ids": [],
}


def audio_steps(stated: Table, vocabulary: Mapping[str, int]) -> AudioSteps:
    """From a feature extractor's settings and, for a CTC model, its vocab.json."""
    name, rate = stated.get("feature_extractor_type", ""), stated["sampling_rate"]
    if name == "WhisperFeatureExtractor":
        length = stated["chunk_length"] * rate
        mel = MelSteps(stated["feature_size"], stated["n_fft"], stated["hop_length"])
        return AudioSteps(rate, length, length, mel=mel)
    if name not in ("Wav2Vec2FeatureExtractor", "") or stated.get("feature_size", 1) != 1:
        raise ModelError(
            f"The steps of {name or 'its feature extractor'} are not built in. Prepare the audio "
            "with it, and give them as .npz files."
        )
    by_number = {number: token for token, number in vocabulary.items()}
    return AudioSteps(
        rate,
        round(_SHORTEST_CLIP_S * rate),
        _LONGEST_CLIP_S * rate,
        normalizes=stated.get("do_normalize", True),
        letters=tuple(
            _spelling(by_number.get(n, "")) for n in range(max(by_number, default=-1) + 1)
        ),
    )


def answer_steps(model: Table, generation: Table) -> AnswerSteps:
    """From config.json, and generation_config.json, which overrides it."""
    stated = {**model, **{key: value for key, value in generation.items() if value is not None}}
    stop = stated.get("eos_token_id")
    no_timestamps = stated.get("no_timestamps_token_id")
    languages = {name.strip("<|>"): token for name, token in stated.get("lang_to_id", {}).items()}
    limit = stated.get("max_target_positions") or stated.get("max_position_embeddings")
    return AnswerSteps(
        prefix=(stated["decoder_start_token_id"], *_forced_tokens(stated)),
        stop_tokens=(stop,) if isinstance(stop, int) else tuple(stop or ()),
        max_tokens=limit or _USUAL_ANSWER_TOKENS,
        vocabulary=stated.get("vocab_size", 0),
        suppressed=tuple(stated.get("suppress_tokens") or ()),
        suppressed_first=tuple(stated.get("begin_suppress_tokens") or ()),
        last_token=no_timestamps,
        languages=languages,
        not_applied=tuple(
            k for k, idle in _NOT_APPLIED.items() if stated.get(k) not in (None, idle)
        ),
    )


def _forced_tokens(stated: Table) -> list[int | None]:
    """Whisper is told the language, the task and to leave timestamps out. BART gets a start."""
    if "no_timestamps_token_id" in stated:
        task = stated.get("task_to_id", {}).get(stated.get("task", "transcribe"))
        code = str(stated.get("language")).strip("<|>")
        language = stated.get("lang_to_id", {}).get(f"<|{code}|>")
        is_multilingual = stated.get("is_multilingual", True) and "lang_to_id" in stated
        return [*([language, task] if is_multilingual else []), stated["no_timestamps_token_id"]]
    if stated.get("forced_bos_token_id") is not None:
        return [stated["forced_bos_token_id"]]
    return [int(token) for _, token in stated.get("forced_decoder_ids") or ()]


def _spelling(token: str) -> str:
    """Special tokens, the blank among them, spell nothing. A bar parts words."""
    return "" if re.fullmatch(r"<[^<>]+>|\[[A-Z]+\]", token) else token.replace("|", " ")
