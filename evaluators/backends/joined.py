"""The rows of several arrays as one input, which is copied only once: to where it is needed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.model.tensors import Array, Tensors

Piece = Array | DeviceTensor


@dataclass(frozen=True, eq=False)
class Joined:
    """Pieces that follow one another along the first axis. All lie on the host, or none does."""

    pieces: tuple[Piece, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, *pieces: Piece) -> Self:
        rows = sum(piece.shape[0] for piece in pieces)
        return cls(pieces, (rows, *pieces[0].shape[1:]), pieces[0].dtype)


Input = Piece | Joined


def pieces_of(value: Input) -> tuple[Piece, ...]:
    return value.pieces if isinstance(value, Joined) else (value,)


def is_on_device(value: Input) -> bool:
    return isinstance(pieces_of(value)[0], DeviceTensor)


def size_bytes(value: Input) -> int:
    return math.prod(value.shape) * value.dtype.itemsize


def filled(value: Input, rows: int) -> Joined:
    """With its own rows again, up to so many. Those are inputs that the model is sure to take."""
    own = pieces_of(value)
    pieces: list[Piece] = []
    while rows:
        piece = own[len(pieces) % len(own)]
        pieces.append(first_rows(piece, rows))
        rows -= pieces[-1].shape[0]
    return Joined.of(*pieces)


def first_rows(piece: Piece, most: int) -> Piece:
    if isinstance(piece, DeviceTensor):
        return replace(piece, shape=(min(most, piece.shape[0]), *piece.shape[1:]))
    return piece[:most]


def as_arrays(inputs: Mapping[str, Any]) -> Tensors:
    """For a runner that takes each input as one array."""
    return {
        name: np.concatenate(value.pieces) if isinstance(value, Joined) else value  # type: ignore[arg-type]
        for name, value in inputs.items()
    }
