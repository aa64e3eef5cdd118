"""What two protocols may ask of embeddings."""

import numpy as np

from routetune.evaluators.model.tensors import Array
from routetune.serving.refusals import bad_field


def shortened(vectors: Array, dimensions: int | None) -> Array:
    """Each row's first values, scaled to the length that the whole row had."""
    if dimensions is None:
        return vectors
    if dimensions > vectors.shape[-1]:
        raise bad_field("dimensions", f"must be at most the model's {vectors.shape[-1]}.")
    return np.asarray(normalized(vectors[..., :dimensions]) * _lengths(vectors))


def normalized(vectors: Array) -> Array:
    """Each row at a length of one. A row of zeros stays."""
    return np.asarray(vectors / np.maximum(_lengths(vectors), 1e-12))


def _lengths(vectors: Array) -> Array:
    return np.asarray(np.linalg.norm(vectors.astype(np.float32), axis=-1, keepdims=True))
