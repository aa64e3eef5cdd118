"""Runs an encoder on a few small batches, to learn its shapes, its masks and its positions.

Exporters write the arithmetic for those in many ways, and ONNX's inference loses its way in most.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.model import files, graph, normalize
from routetune.evaluators.model.dependencies import operands
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.tensors import Array, Tensors

# The first two have primes for sizes, which then show in each dimension that is made of them. The
# last has padding on the left, and a gap.
_MASKS = (
    ["1111111", "1111000"],
    ["11111111111", "11111000000", "11111111100"],
    ["0011111", "1101100"],
)
RIGHT_PADDED = 2
"""How many of the batches, from the first, have padding only after their tokens."""
PAD_IDS = range(4)
"""Every batch has each of these ids. RoBERTa's and MPNet's padding is 1."""


@dataclass(frozen=True)
class Dim:
    """A size, times the number of rows or of tokens, or both."""

    size: int
    by_rows: bool = False
    by_tokens: bool = False

    @property
    def is_open(self) -> bool:
        return self.by_rows or self.by_tokens


class Probes:
    """What a model computes beside its tokens, and the dimensions of all that it computes."""

    def __init__(self, model: ir.Model, ids: str, mask: str) -> None:
        self._model, self.ids, self.mask = model, ids, mask
        self.reads = {value: {str(value.name)} for value in model.graph.inputs}
        """For each value that is no constant, the inputs of which it needs more than the shape."""
        self.beside = set(model.graph.inputs)
        """Masks, positions and shapes: all that is computed before any token is looked up."""
        self._trace()
        self.batches = [self.batch(np.array([list(map(int, r)) for r in m])) for m in _MASKS]
        results = self._run(self.beside, self.reads, self.batches)
        self.values = {v: [each[str(v.name)] for each in results] for v in self.beside}
        self._dims = {v: _dims(*(r[_shape_of(v)] for r in results[:2])) for v in self.reads}

    def dims(self, value: ir.Value) -> list[Dim]:
        if value not in self.reads:
            return [Dim(size or 0) for size in graph.sizes(value)]
        if (found := self._dims[value]) is None:
            raise RouteFailure(f"it cannot be packed: '{value.name}' has an unusual shape")
        return found

    def token_axes(self, value: ir.Value) -> list[int]:
        return [axis for axis, dim in enumerate(self._dims.get(value) or ()) if dim.by_tokens]

    def declare_shapes(self) -> None:
        """Write the sizes that are fixed into the model, for the patterns to read."""
        for value, dims in self._dims.items():
            if dims is not None:
                value.shape = ir.Shape([None if dim.is_open else dim.size for dim in dims])

    def is_fixed(self, value: ir.Value) -> bool:
        """Whether only shapes go into it, and it is the same whatever they are."""
        if value not in self.beside or self.reads[value]:
            return False
        first, *others = self.values[value]
        return all(np.array_equal(first, other) for other in others)

    def in_one_row(self, values: Collection[ir.Value], tokens: int) -> dict[ir.Value, Array]:
        """These values for one row of so many tokens, with no padding."""
        batch = self.batch(np.ones((1, tokens)))
        batch[self.ids][:] = len(PAD_IDS)
        (found,) = self._run(values, (), [batch])
        return {value: found[str(value.name)] for value in values}

    def batch(self, mask: Array) -> Tensors:
        ids = np.arange(mask.size).reshape(mask.shape) % (len(PAD_IDS) + 1)
        given = {self.ids: ids, self.mask: mask}
        types = {str(v.name): v.dtype.numpy() for v in self._model.graph.inputs if v.dtype}
        return {name: given.get(name, 0 * ids).astype(dtype) for name, dtype in types.items()}

    def _trace(self) -> None:
        for node in self._model.graph:
            given = [value for value in operands(node) if value in self.reads]
            is_shape = graph.is_op(node, "Shape", "Size")
            reads = set() if is_shape else {name for v in given for name in self.reads[v]}
            for value in node.outputs if given else ():
                self.reads[value] = reads
                is_float = value.dtype is None or value.dtype.is_floating_point()
                if reads <= {self.mask} or (not is_float and self.beside.issuperset(given)):
                    self.beside.add(value)

    def _run(
        self, values: Collection[ir.Value], shapes: Collection[ir.Value], batches: Sequence[Tensors]
    ) -> list[Tensors]:
        model = self._model.clone()
        named = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
        outputs = [named[str(value.name)] for value in values if value.producer()]
        for value in shapes:
            source = graph.past(named[str(value.name)], "QuantizeLinear")  # Shape takes no fp8.
            outputs.append(ir.val(_shape_of(value), ir.DataType.INT64))
            model.graph.append(ir.node("Shape", [source], outputs=outputs[-1:]))
        model.graph.outputs[:] = outputs
        normalize.remove_unused(model)
        try:
            reference = Reference(files.serialize(model)) if outputs else None
            return [batch | (reference.run(batch) if reference else {}) for batch in batches]
        except Exception as error:  # ONNX Runtime's errors share no base class.
            cause = first_line(error)
            raise RouteFailure(f"it cannot be packed: a small batch failed ({cause})") from error


def _shape_of(value: ir.Value) -> str:
    return f"{value.name}/routetune/shape"


def _dims(first: Array, second: Array) -> list[Dim] | None:
    """From a value's shapes in the first two batches. None if they fit no such form."""
    (rows, tokens), (more_rows, more_tokens) = ((len(m), len(m[0])) for m in _MASKS[:2])
    kinds = {
        (False, False): (1, 1),
        (True, False): (rows, more_rows),
        (False, True): (tokens, more_tokens),
        (True, True): (rows * tokens, more_rows * more_tokens),
    }
    found = [
        Dim(a // unit, *kind)
        for a, b in zip(first.tolist(), second.tolist(), strict=False)
        for kind, (unit, more) in kinds.items()
        if a % unit == 0 and a // unit * more == b and (a or not any(kind))
    ]
    return found if len(found) == len(first) == len(second) else None
