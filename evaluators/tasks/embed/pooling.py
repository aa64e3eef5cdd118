"""Finds a model's embeddings, and makes one of those of a text's or an image's tokens."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from routetune.evaluators.data.raw.processor import Layer, Processor
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array

# Patterns for the name of the output that holds embeddings: pooled ones before those of tokens.
OUTPUTS = (r"^sentence_embedding", r"(?<!token_)embed", r"last_hidden_state|token_embed")
_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": np.asarray,
    "Tanh": np.tanh,
    "ReLU": lambda rows: np.maximum(rows, 0),
    "Normalize": lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12),
}


def pooled(tokens: Array, is_real: Array, how: str = "mean", skipped: int = 0) -> Array:
    """A vector for each row of [rows, tokens, width], from the tokens that are not padding.

    The first `skipped` of those are left out too. Modes that a + joins are laid side by side.
    """
    places = is_real.cumsum(axis=1) * is_real
    kept = places > skipped
    vectors = [_pooled(tokens, kept, places * kept, mode) for mode in how.split("+")]
    return np.concatenate(vectors, axis=1).astype(tokens.dtype)


def through(layers: Sequence[Layer], vectors: Array) -> Array:
    """Pooled vectors after the model's dense layers and normalization."""
    rows = vectors.astype(np.float32)
    for layer in layers:
        if layer.weight:
            weight = np.frombuffer(layer.weight, "<f4").reshape(-1, rows.shape[1])
            rows = rows @ weight.T + np.frombuffer(layer.bias, "<f4")
        rows = _FUNCTIONS[layer.function](rows)
    return rows if layers else vectors


def image_output(info: ModelInfo, processor: Processor) -> str | None:
    """The output that an image's embedding is made of, if the model takes images and has one."""
    if processor.image is None:
        return None
    vectors = [spec.name for spec in info.outputs if len(spec.dims or ()) == 2]
    names = [name for name in vectors if re.search("embed", name)]
    # A ViT's pooler is often untrained, so a known pooling comes before it.
    names += ["last_hidden_state"] * bool(processor.image.pooling) + ["pooler_output"]
    return next((name for name in names if any(name == each.name for each in info.outputs)), None)


def pooled_image(states: Array, how: str) -> Array:
    """A vector for each row of [rows, tokens, width], or of [rows, channels, height, width]."""
    if how == "cls":
        return states[:, 0].copy()  # A view would keep all the tokens in memory.
    if how == "mean":
        return np.asarray(states.mean(axis=1 if states.ndim == 3 else (2, 3), dtype=np.float32))
    return states.reshape(len(states), -1)


def _pooled(tokens: Array, kept: Array, places: Array, mode: str) -> Array:
    """The modes are those of sentence-transformers."""
    if mode in ("cls", "lasttoken"):
        chosen = (kept if mode == "cls" else places).argmax(axis=1)
        return np.asarray(tokens[np.arange(len(tokens)), chosen])
    # Row by row, so that no padding is read. A large batch may be nearly all padding.
    real = (row[own] for row, own in zip(tokens, kept, strict=True))
    if mode == "max":
        return np.stack([row.max(axis=0, initial=-np.inf) for row in real])
    if mode not in ("mean", "mean_sqrt_len_tokens", "weightedmean"):
        raise ModelError(f"Tokens cannot be pooled by '{mode}'. Sweep the model's checkpoint.")
    weights = places if mode == "weightedmean" else kept
    if mode == "weightedmean":
        real = (row * each[own, None] for row, each, own in zip(real, places, kept, strict=True))
    sums = np.stack([row.sum(axis=0, dtype=np.float64) for row in real])
    total = np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return np.asarray(sums / (np.sqrt(total) if mode == "mean_sqrt_len_tokens" else total))
