"""Finds a model's embeddings, and makes one of those of a text's tokens."""

import numpy as np

from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.tensors import Array

# Patterns for the name of the output that holds embeddings: pooled ones before those of tokens.
OUTPUTS = (r"^sentence_embedding", r"(?<!token_)embed", r"last_hidden_state|token_embed")


def pooled(tokens: Array, is_real: Array, how: str = "mean") -> Array:
    """A vector for each row of [rows, tokens, width], from the tokens that are not padding."""
    if how == "cls":
        return np.asarray(tokens[np.arange(len(tokens)), is_real.argmax(axis=1)])
    if how == "mean":
        counts = np.maximum(is_real.sum(axis=1, keepdims=True), 1)
        sums = np.where(is_real[..., None], tokens, 0).sum(axis=1, dtype=np.float64)
        return np.asarray(sums / counts, tokens.dtype)
    raise ModelError(
        f"This model's tokens are pooled by '{how}', which its ONNX file leaves out. Sweep its "
        "checkpoint, or call `run` and pool them yourself."
    )
