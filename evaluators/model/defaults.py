"""The default values of optional inputs, as arrays. Loads no runtime."""

import base64
import zlib
from collections.abc import Sequence

import numpy as np

from routetune.evaluators.model.specs import Default, TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors


def encode(array: Array) -> Default:
    """Return an array in the form in which a `TensorSpec` stores it."""
    return Default(array.shape, base64.b64encode(zlib.compress(array.tobytes())).decode())


def of(specs: Sequence[TensorSpec]) -> Tensors:
    """Return the default of each optional input among these, as a new array."""
    arrays = {}
    for spec in specs:
        if spec.default is not None:
            data = bytearray(zlib.decompress(base64.b64decode(spec.default.data)))
            arrays[spec.name] = np.frombuffer(data, spec.dtype).reshape(spec.default.shape)
    return arrays


def at_shape(spec: TensorSpec, shape: tuple[int, ...]) -> Array | None:
    """Return the input's default broadcast to a shape. None if it has none that broadcasts."""
    if spec.default is None:
        return None
    try:
        return np.broadcast_to(of([spec])[spec.name], shape).copy()
    except ValueError:
        return None
