"""Builds the pieces of a graph as plans. Those of repeated blocks share one."""

import hashlib
import tempfile
from collections.abc import Callable, Hashable
from pathlib import Path

import onnx_ir as ir

from routetune.evaluators.backends.steps.file import Plan
from routetune.evaluators.backends.steps.partition import Piece
from routetune.evaluators.kernels.lowering import Weights
from routetune.evaluators.model import files
from routetune.evaluators.model.dependencies import operands
from routetune.evaluators.model.graph import ELEMENTWISE, constant, is_op, weights

_NORMS = "LayerNormalization", "RMSNormalization"
_TAKE_ANY_OPERAND = *ELEMENTWISE, *_NORMS, "Where", "MatMul", "Gemm"
"""TensorRT prepares the weights of others, such as a convolution's, as it builds."""


class Plans:
    """Builds each piece. One that computes the same as an earlier one takes that one's plan."""

    def __init__(
        self, build_plan: Callable[[Path], bytes | memoryview], stored: Weights, *, shares: bool
    ) -> None:
        self.built: list[bytes] = []
        self._build_plan, self._stored, self._shares = build_plan, stored, shares
        self._firsts: dict[Hashable, tuple[int, list[str]]] = {}

    def add(self, model: ir.Model, piece: Piece) -> Plan:
        graph = ir.convenience.extract(model.graph, piece.reads, piece.writes)
        buffers = self._weights_as_inputs(graph)
        form, ends = _form(graph)
        key = form if self._shares else len(self.built)
        if key not in self._firsts:
            self._firsts[key] = len(self.built), ends
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "piece.onnx")
                files.save(ir.Model(graph, ir_version=model.ir_version), path)
                self.built.append(bytes(self._build_plan(path)))
        number, names = self._firsts[key]
        pairs = zip(names, ends, strict=True)
        return Plan(number, {name: buffers.get(end, end) for name, end in pairs})

    def _weights_as_inputs(self, graph: ir.Graph) -> dict[str, str]:
        """Blocks differ only in their weights. Return the buffer of each, unless one must stay."""
        arrays = ((value, weights(value)) for value in graph.initializers.values())
        found = {value: array for value, array in arrays if array is not None and array.size > 1}
        if not all(is_op(user, *_TAKE_ANY_OPERAND) for each in found for user in each.consumers()):
            return {}
        for value in found:
            del graph.initializers[str(value.name)]
            value.const_value = None
            graph.inputs.append(value)
        return {str(v.name): self._stored.add(a, a.dtype).buffer for v, a in found.items()}


def _form(graph: ir.Graph) -> tuple[Hashable, list[str]]:
    """All that a graph computes, without its names, and its inputs and outputs in order of use."""
    numbers: dict[ir.Value, int] = {}
    facts: list[Hashable] = []
    for node in graph:
        wiring = [numbers.setdefault(v, len(numbers)) for v in (*operands(node), *node.outputs)]
        settings = (
            ir.serde.serialize_attribute(a).SerializeToString() for a in node.attributes.values()
        )
        is_given = (value is not None for value in node.inputs)
        facts.append((node.domain, node.op_type, tuple(wiring), tuple(is_given), *settings))
    for value in numbers:
        array = constant(value)
        content = None if array is None else hashlib.sha256(array.tobytes()).digest()
        facts.append((value.dtype, str(value.shape), content, value.is_graph_output()))
    ends = [str(v.name) for v in numbers if v.is_graph_input() or v.is_graph_output()]
    return tuple(facts), ends
