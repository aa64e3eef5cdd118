"""Reads what Transformers' files say of a model's audio, and of an encoder-decoder's answers."""

import re
from dataclasses import asdict
from pathlib import Path

from routetune.evaluators.data.raw import languages
from routetune.evaluators.data.raw.processor import (
    USUAL_TOKENS,
    VOCABULARY,
    AnswerSteps,
    AudioSteps,
    MelSteps,
)
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import companions, generation_settings, tokenizer_settings
from routetune.evaluators.model.companions import Table

_LONGEST_CLIP_S = 30
_SHORTEST_CLIP_S = 0.1
_WHISPER, _WAV2VEC2 = "WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor"
_WHISPER_DEFAULTS = {"feature_size": 80, "n_fft": 400, "hop_length": 160, "chunk_length": 30}
# Each with the value at which it does nothing.
_REFUSED = {"dither": 0, "padding_value": 0, "padding_side": "right"}


def is_audio(stated: Table) -> bool:
    """Whether these are the settings of a feature extractor for sound."""
    return "sampling_rate" in stated or stated.get("feature_extractor_type") in (
        _WHISPER,
        _WAV2VEC2,
    )


def audio_steps(path: Path, stated: Table) -> AudioSteps:
    """From the settings in the file at `path` and, for a CTC model, the vocab.json beside it."""
    name, rate = stated.get("feature_extractor_type", ""), stated.get("sampling_rate", 16000)
    if name not in (_WHISPER, _WAV2VEC2, "") or (
        name != _WHISPER and stated.get("feature_size", 1) != 1
    ):
        raise ModelError(
            f"The steps of {name or 'its feature extractor'} are not built in. Prepare the audio "
            "with it, and give them as .npz files."
        )
    companions.refuse(path, stated, _REFUSED)
    if name == _WHISPER:
        *sizes, seconds = (stated.get(key, usual) for key, usual in _WHISPER_DEFAULTS.items())
        return AudioSteps(rate, seconds * rate, seconds * rate, mel=MelSteps(*sizes))
    if str(stated.get("processor_class")).endswith("WithLM"):
        companions.refuse(path, stated, {"processor_class": None})
    return AudioSteps(
        rate,
        round(_SHORTEST_CLIP_S * rate),
        _LONGEST_CLIP_S * rate,
        normalizes=stated.get("do_normalize", True),
        letters=_letters(path.parent),
    )


def answer_steps(folder: Path) -> AnswerSteps | None:
    """From config.json, and generation_config.json, which overrides it."""
    model = companions.stated(folder, "config.json")
    generation = companions.stated(folder, "generation_config.json")
    stated = model | generation
    if "decoder_start_token_id" not in stated:
        return None
    found = generation_settings.read(folder)
    rules = asdict(found.rules)
    if "max_target_positions" in stated:  # Whisper's length leaves out its prefix.
        rules |= {"max_length": None}
        rules["max_new_tokens"] = found.rules.max_new_tokens or found.rules.max_length
    spoken = {languages.code(name): token for name, token in stated.get("lang_to_id", {}).items()}
    no_timestamps = stated.get("no_timestamps_token_id")
    last = [] if no_timestamps is None else [no_timestamps]
    task = (
        [stated["task_to_id"][stated.get("task", "transcribe")]] if "task_to_id" in stated else []
    )
    limit = stated.get("max_target_positions") or stated.get("max_position_embeddings")
    return AnswerSteps(
        prefix=(stated["decoder_start_token_id"], *_forced(stated, spoken, task), *last),
        stop_tokens=found.stop_tokens,
        max_tokens=limit or USUAL_TOKENS,
        vocabulary=stated.get("vocab_size", 0),
        last_token=no_timestamps,
        languages=spoken,
        after_language=(*task, *last) if spoken else (),
        **rules,
    )


def _forced(stated: Table, spoken: Table, task: list[int]) -> list[int | None]:
    """The tokens after the first, such as Whisper's language and task. None is to be detected."""
    if "language" in stated:
        return [spoken[languages.code(stated["language"])], *task]
    listed = [token for _, token in stated.get("forced_decoder_ids", ())]
    first, *rest = [None, *task] if "task" in stated else listed or [None]
    left_out = (None, stated.get("no_timestamps_token_id"))
    detected = [None] if spoken and first is None else []
    return [*detected, *(token for token in (first, *rest) if token not in left_out)]


def _letters(folder: Path) -> tuple[str, ...]:
    """Special tokens, the blank among them, spell nothing. One token parts words."""
    stated = tokenizer_settings.read(folder)
    vocabulary = companions.document(folder / VOCABULARY)
    vocabulary = vocabulary[stated["target_lang"]] if "target_lang" in stated else vocabulary
    named = tokenizer_settings.special_tokens(stated)
    spelled = {
        named.get("pad_token"): "",
        named.get("word_delimiter_token", "|"): stated.get("replace_word_delimiter_char", " "),
    }
    letters = [""] * (max(vocabulary.values(), default=-1) + 1)
    for token, number in vocabulary.items():
        letter = spelled.get(token, "" if re.fullmatch(r"<[^<>]+>|\[[A-Z]+\]", token) else token)
        letters[number] = letter.lower() if stated.get("do_lower_case") else letter
    return tuple(letters)
