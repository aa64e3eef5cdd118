"""A product's weights, and how they are stored for weights.cuh."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import ml_dtypes
import numpy as np

from routetune.evaluators.kernels.views import WORD_BYTES
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value
from routetune.evaluators.model.tensors import Array

_BITS = {np.dtype(np.int8): 8, np.dtype(ml_dtypes.int4): 4}


@dataclass(frozen=True, eq=False)
class Weight:
    """Floats, or integers of 8 or 4 bits. Both arrays have a row for each output."""

    matrix: Array
    scales: Array | None = None
    """Of integers: a column for each block of a row."""

    @classmethod
    def of(cls, value: Value, *, output_axis: int = 1) -> Self | None:
        """Read a constant matrix, or one that a symmetric DequantizeLinear restores."""
        node = graph.producer(value, "DequantizeLinear")
        matrix = graph.constant(node.inputs[0]) if node else graph.weights(value)
        if matrix is None or matrix.ndim != 2:
            return None
        if node is None:
            return cls(matrix.T if output_axis else matrix)
        scales, zero = graph.constant(node.inputs[1]), graph.operand(node, 2)
        is_in_blocks, axis = (
            graph.attribute(node, "block_size", 0),
            graph.attribute(node, "axis", 1),
        )
        if scales is None or zero is not None or matrix.dtype not in _BITS:
            return None
        if not is_in_blocks and axis % 2 == output_axis and scales.size == matrix.shape[axis]:
            return cls(matrix.T if output_axis else matrix, scales.reshape(-1, 1))
        if is_in_blocks and axis % 2 != output_axis and matrix.shape[axis] % is_in_blocks == 0:
            return cls(matrix.T, scales.T) if output_axis else cls(matrix, scales)
        return None

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """One product with the outputs of them all. They must be stored alike."""
        if len({(part.bits, part.sharing) for part in parts}) > 1:
            raise ValueError("the weights are not stored alike")
        scales = [part.scales for part in parts if part.scales is not None]
        matrix = np.concatenate([part.matrix for part in parts])
        return cls(matrix, np.concatenate(scales) if scales else None)

    @property
    def bits(self) -> int:
        return _BITS.get(self.matrix.dtype, 16)

    @property
    def sharing(self) -> int:
        """How many weights share a scale."""
        return int(self.matrix.shape[1] // (1 if self.scales is None else self.scales.shape[1]))

    @property
    def has_whole_words(self) -> bool:
        """Whether the kernels can read it, and cuBLASLt write its outputs."""
        sizes_bits = self.sharing * self.bits, len(self.matrix) * 16
        return all(size % (8 * WORD_BYTES) == 0 for size in sizes_bits)

    def stored(self) -> Array:
        """Halves, or bytes of integers that count from their lowest value."""
        if self.bits == 16:
            return np.ascontiguousarray(self.matrix, np.float16)
        counts: Array = np.ascontiguousarray(self.matrix, np.int8).view(np.uint8) + 2 ** (
            self.bits - 1
        )
        if self.bits == 8:
            return counts
        # Two neighbours lie 16 bits apart, so that one mask makes a pair of them.
        eights = counts.reshape(-1, 2, 2, 2)
        packed: Array = eights[:, :, 0] | eights[:, :, 1] << 4
        return packed.swapaxes(1, 2).reshape(len(counts), -1)
