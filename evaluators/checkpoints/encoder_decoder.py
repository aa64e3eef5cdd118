"""Encoder-decoder models such as T5 and Whisper, as two parts under Optimum's names.

The encoder also projects the keys and values that the decoder attends to. One decoder then serves
for every step, where Optimum needs a second copy of its weights for the first.
"""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from routetune.evaluators.checkpoints import answers, speech, text
from routetune.evaluators.checkpoints.subject import Case, Questions, Subject, as_torch
from routetune.evaluators.model import layout
from routetune.evaluators.model.tensors import Tensors

Inputs = dict[str, torch.Tensor]
_TEXT_TOKENS = (7, 2, 19)
# Rows, and tokens in the cache: a traced step, the first one, and a later one.
_STEPS = ((2, 5), (1, 0), (3, 9))
_SOURCE_MASK = "encoder_attention_mask"


def parts(model: Any, folder: Path, target: Path) -> dict[str, Subject]:
    """Each part, by its file's name. The encoder takes one text or clip, the decoder a batch."""
    name = model.main_input_name
    if name == "input_ids":
        tokenizer = text.own_tokenizer(folder)
        notes = text.save_processor(tokenizer, folder, target, in_parts=True)
        questions: Questions | None = answers.continuations(model, tokenizer)
        sources = [_tokens(model, length) for length in _TEXT_TOKENS]
    else:
        sources, notes, questions = speech.features(model, folder, target)
    cases = [_cases(model, source, *step) for source, step in zip(sources, _STEPS, strict=True)]
    encodings, steps = zip(*cases, strict=True)

    def encode(inputs: Inputs) -> list[torch.Tensor]:
        """The exporter drops all of the decoder's step but those projections."""
        cache = _new_cache()
        start = torch.zeros((1, 1), dtype=torch.int64)
        model(**inputs, decoder_input_ids=start, **_using(model, cache))
        return [value for _, value in _entries(cache.cross_attention_cache, "encoder")]

    def step(inputs: Inputs) -> list[torch.Tensor]:
        cache = _filled_cache(inputs)
        rows, _, length, _ = cache.cross_attention_cache.layers[0].keys.shape
        unread = torch.zeros((rows, length, model.config.hidden_size))
        answer = model(
            encoder_outputs=transformers.modeling_outputs.BaseModelOutput(unread),
            attention_mask=inputs.get(_SOURCE_MASK),
            decoder_input_ids=inputs["input_ids"],
            **_using(model, cache),
        )
        return [answer.logits, *(v for _, v in _entries(cache.self_attention_cache, "decoder"))]

    is_text = name == "input_ids"
    axes = {each: {0: "batch"} for each in steps[0].inputs}
    for each, own in axes.items():
        if ".decoder." in each:
            own[2] = "past_sequence"
        elif is_text and "encoder" in each:
            own[1 if each == _SOURCE_MASK else 2] = "sequence"
    described = type(model).__name__
    encoder_axes = {each: {1: "sequence"} if is_text else {} for each in encodings[0].inputs}
    return {
        layout.file_name(layout.ENCODER): Subject(
            model, encode, encoder_axes, list(encodings), described, notes, questions
        ),
        layout.file_name(layout.DECODER): Subject(model, step, axes, list(steps), described),
    }


def _tokens(model: Any, length: int, rows: int = 1) -> np.ndarray:
    return np.random.default_rng(length).integers(model.config.vocab_size, size=(rows, length))


def _cases(model: Any, source: np.ndarray, rows: int, before: int) -> tuple[Case, Case]:
    """A call of each part, whose expected outputs come from one pass of the whole model."""
    given = {model.main_input_name: source.repeat(rows, axis=0)}
    ids, cache = _tokens(model, before + 1, rows), _new_cache()
    inputs: Tensors = {"input_ids": ids[:, before:]}
    if "input_ids" in given:
        inputs[_SOURCE_MASK] = given["attention_mask"] = np.ones_like(given["input_ids"])
        inputs[_SOURCE_MASK][1:, -2:] = 0  # A batch pads its shorter texts, and a GPU all.
    whole = model(**as_torch(given), decoder_input_ids=torch.tensor(ids), **_using(model, cache))
    outputs: Tensors = {"logits": whole.logits[:, before:].numpy()}
    encoded: Tensors = {}
    for name, value in _entries(cache.self_attention_cache, "decoder"):
        inputs[f"past_key_values.{name}"] = np.ascontiguousarray(value[:, :, :before])
        outputs[f"present.{name}"] = value.numpy()
    for name, value in _entries(cache.cross_attention_cache, "encoder"):
        inputs[f"past_key_values.{name}"] = np.ascontiguousarray(value)
        encoded[f"present.{name}"] = np.ascontiguousarray(value[-1:])
    return Case({name: value[-1:] for name, value in given.items()}, encoded), Case(inputs, outputs)


def _entries(cache: Any, side: str) -> Iterator[tuple[str, torch.Tensor]]:
    for number, layer in enumerate(cache.layers):
        yield f"{number}.{side}.key", layer.keys
        yield f"{number}.{side}.value", layer.values


def _new_cache() -> Any:
    return transformers.EncoderDecoderCache(
        transformers.DynamicCache(), transformers.DynamicCache()
    )


def _filled_cache(inputs: Inputs) -> Any:
    cache = _new_cache()
    sides = {"decoder": cache.self_attention_cache, "encoder": cache.cross_attention_cache}
    for number in range(sum(name.endswith(".decoder.key") for name in inputs)):
        cache.is_updated[number] = True
        for side, own in sides.items():
            keys, values = (
                inputs[f"past_key_values.{number}.{side}.{k}"] for k in ("key", "value")
            )
            # `update` would join them to an empty tensor, which the export would keep doing.
            own.update(keys[:, :, :0], values[:, :, :0], number)
            own.layers[number].keys, own.layers[number].values = keys, values
    return cache


def _using(model: Any, cache: Any) -> dict[str, Any]:
    """Transformers renamed the cache's argument during version 5."""
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    return {name: cache, "use_cache": True}
