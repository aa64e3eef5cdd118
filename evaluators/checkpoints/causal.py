"""Causal language models, with their cache as inputs and outputs under Optimum's names."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from routetune.evaluators.checkpoints import answers, text
from routetune.evaluators.checkpoints.subject import Case, Subject
from routetune.evaluators.errors import ModelError

_PARTS = ("key", "value")
# Batch, tokens in the cache, and new tokens: a traced step, then a prefill and a decode step.
_STEPS = ((2, 5, 3), (1, 0, 6), (3, 9, 1))


def language_model(model: Any, folder: Path, target: Path) -> Subject:
    """One graph for both the prompt and each later step."""
    cases = [_case(model, *step) for step in _STEPS]
    layers = range(sum(name.endswith(".key") for name in cases[0].inputs))

    def call(inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        cache = transformers.DynamicCache()
        for number in layers:
            keys, values = (inputs.pop(f"past_key_values.{number}.{part}") for part in _PARTS)
            # `update` would join them to an empty tensor, which the export would keep doing.
            cache.update(keys[:, :, :0], values[:, :, :0], number)
            cache.layers[number].keys, cache.layers[number].values = keys, values
        logits = model(**inputs, **{_cache_name(model): cache}, use_cache=True).logits
        return [logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))]

    axes = {name: {0: "batch", 2: "past_sequence"} for name in cases[0].inputs}
    axes |= {name: {0: "batch", 1: "sequence"} for name in ("input_ids", "position_ids")}
    axes["attention_mask"] = {0: "batch", 1: "total_sequence"}
    subject = Subject(model, call, axes, cases, f"{type(model).__name__} with its cache")
    tokenizer = text.own_tokenizer(folder)
    subject.notes += text.save_processor(tokenizer, folder, target)
    subject.questions = answers.continuations(model, tokenizer)
    return subject


def _cache_name(model: Any) -> str:
    """Transformers renamed it during version 5."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def _case(model: Any, batch: int, before: int, new: int) -> Case:
    """A step, whose expected outputs come from one pass over the whole text."""
    total = before + new
    ids = np.random.default_rng(batch).integers(model.config.vocab_size, size=(batch, total))
    mask = np.ones_like(ids)
    mask[1:, :2] = 0  # Generation pads shorter prompts on the left.
    positions = np.maximum(mask.cumsum(1) - 1, 0)
    whole = model(
        input_ids=torch.tensor(ids),
        attention_mask=torch.tensor(mask),
        position_ids=torch.tensor(positions),
        use_cache=True,
    )
    inputs = {
        "input_ids": ids[:, before:],
        "attention_mask": mask,
        "position_ids": positions[:, before:],
    }
    outputs = {"logits": whole.logits[:, before:].numpy()}
    for number, layer in enumerate(_layers(model, whole, total)):
        for part, value in zip(_PARTS, (layer.keys, layer.values), strict=True):
            inputs[f"past_key_values.{number}.{part}"] = value[:, :, :before].numpy()
            outputs[f"present.{number}.{part}"] = value.numpy()
    return Case({name: np.ascontiguousarray(value) for name, value in inputs.items()}, outputs)


def _layers(model: Any, answer: Any, length: int) -> list[Any]:
    layers = list(getattr(answer.get(_cache_name(model)), "layers", []))
    keys = [getattr(layer, "keys", None) for layer in layers]
    if not keys or not all(each is not None and each.shape[2:3] == (length,) for each in keys):
        raise ModelError(
            f"{type(model).__name__} keeps another state than the keys and values of all its "
            "tokens. Export it to ONNX yourself, and sweep that file."
        )
    return layers
