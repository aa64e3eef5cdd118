"""Turns a model's marked regions into calls, over buffers that are named after its values."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import numpy as np
import onnx_ir as ir

from routetune.evaluators import passes
from routetune.evaluators.kernels import aliases, regions
from routetune.evaluators.kernels.base import Call
from routetune.evaluators.kernels.calls import AnyCall
from routetune.evaluators.kernels.quantize.call import Quantize
from routetune.evaluators.kernels.regions import Kernel, Region
from routetune.evaluators.kernels.views import FP16, View
from routetune.evaluators.model import graph
from routetune.evaluators.model.graph import Value, fixed_shape
from routetune.evaluators.model.tensors import Array

C = TypeVar("C", bound=AnyCall)
Matcher = Callable[[ir.Node], Region | None]
_LIBRARY_ALIGNMENT_BYTES = 256  # cuBLASLt's heuristic assumes it.


class Unsuited(Exception):
    """A region has a type or a size that its kernel lacks."""


def is_dense(view: View) -> bool:
    return view.is_dense and view.offset_bytes % _LIBRARY_ALIGNMENT_BYTES == 0


class Weights(dict[str, Array]):
    """An engine's weights by name, which the lowerings of all its rungs share."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[Hashable, tuple[View, Array]] = {}

    def add(self, given: Array, dtype: Any) -> View:
        """Equal ones are stored once, and the same memory is not even read again."""
        key = given.ctypes.data, given.shape, given.strides, given.dtype, np.dtype(dtype)
        if key in self._seen:
            return self._seen[key][0]
        array = np.ascontiguousarray(given, dtype)
        name = f"routetune/{hashlib.sha256(array.tobytes()).hexdigest()[:32]}"
        self[name] = array
        view = View.dense(name, array.dtype.name, array.shape)
        if given.dtype == array.dtype:  # Any other was computed for this call.
            self._seen[key] = view, given  # While it is held, no other array has its address.
        return view


class Lowering:
    """The calls of one model, whose shapes are known. It adds to the model what they need."""

    def __init__(self, model: ir.Model, weights: Weights, matchers: Sequence[Matcher] = ()) -> None:
        """`matchers` are tried at every node. Without any, all kernels are tried at the marks."""
        self.calls: list[AnyCall] = []
        self.weights = weights
        self.temporaries: dict[str, View] = {}
        """The buffers that are no value of the graph."""
        self._graph = model.graph
        self._makers: dict[str, int] = {}
        self._preparing: dict[Hashable, Any] = {}
        self._added: dict[Hashable, ir.Value] = {}
        nodes = [node for node in model.graph if matchers or regions.is_marked(node)]
        kernels = (
            passes.named(name) for name, own in passes.kernels().items() if not own.takes_all
        )
        matchers = matchers or [each.match for each in kernels if isinstance(each, Kernel)]
        for node in nodes:
            if region := next(filter(None, (match(node) for match in matchers)), None):
                with suppress(Unsuited):
                    self._lower(region)

    def is_made(self, value: Value) -> bool:
        """Whether a call so far writes it."""
        return value is not None and value.name in self._makers

    def operand(
        self, value: Value, suits: Callable[[View], Any] = is_dense, dtype: str = FP16
    ) -> View:
        """The view that suits, and spares the back end the most copies."""
        for view in reversed(list(self._views(value))):
            if view.dtype == dtype and suits(view):
                return self._stored(view, value)
        raise Unsuited

    def result(self, value: ir.Value, dtype: str = FP16) -> View:
        """Where a call is to write the value."""
        view = aliases.whole(value)
        if view is None or view.dtype != dtype or self.is_made(value):
            raise Unsuited
        return view

    def constant(self, array: Array, dtype: Any = FP16) -> View:
        """A weight. Equal ones are stored once."""
        return self.weights.add(array, dtype)

    def temporary(self, dtype: str, *shape: int) -> View:
        """Memory that only calls use."""
        view = View.dense(f"routetune/temporary_{len(self.temporaries)}", dtype, shape)
        self.temporaries[view.buffer] = view
        return view

    def added(
        self, op_type: str, inputs: Sequence[ir.Value], like: ir.Value, **attributes: Any
    ) -> ir.Value:
        """A node for the back end, whose result is `like`. Blocks share equal ones."""
        key = op_type, *inputs, repr(attributes)
        if key not in self._added:
            self._added[key] = like
            like.name = f"routetune/{op_type}_{len(self._added)}"
            self._graph.append(ir.node(op_type, inputs, attributes, outputs=[like], name=like.name))
        return self._added[key]

    def literal(self, numbers: float | list[int], dtype: Any = FP16) -> ir.Value:
        """A small constant for such a node."""
        name = f"routetune/{numbers}"
        if name not in self._graph.initializers:
            tensor = ir.Tensor(np.array(numbers, dtype))
            self._graph.register_initializer(
                ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)
            )
        return self._graph.initializers[name]

    def transposed(self, value: ir.Value, *perm: int) -> ir.Value:
        like = ir.val(None, value.dtype, [fixed_shape(value)[axis] for axis in perm])
        return self.added("Transpose", [value], like, perm=list(perm))

    def quantized(self, quantizer: ir.Node, scale: float, dtype: str) -> View:
        """A QuantizeLinear's result. The call that makes its input writes that too, if it can."""
        source, value = quantizer.inputs[0], quantizer.outputs[0]
        if self.is_made(value):
            return self.operand(value, dtype=dtype)
        x, out8 = self.operand(source), self.result(value, dtype)
        factor8 = self.constant(np.array([1 / scale]), np.float32)
        place, nodes = self._makers.get(x.buffer), (str(quantizer.name),)
        if place is not None and _is_all_of(x, maker := self.calls[place]):
            fused = maker.quantizing(out8, factor8, is_only_reader=_is_private(source, x.buffer))
            if fused is not None:
                self.calls[place] = msgspec.structs.replace(fused, nodes=maker.nodes + nodes)
                self._makers[out8.buffer] = place
                return out8
        self._add(Quantize(x=x, out8=out8, factor8=factor8, nodes=nodes))
        return out8

    def once(self, key: Hashable, make: Callable[[], C]) -> C:
        """A call that prepares something for other calls. Blocks share it."""
        if key not in self._preparing:
            self._preparing[key] = make()
            self._add(self._preparing[key])
        found: C = self._preparing[key]
        return found

    def _lower(self, region: Region) -> None:
        names = {str(node.name) for node in regions.between(region.sources, region.result)}
        call = region.lower(self)
        nodes = tuple(sorted(names.difference(*(each.nodes for each in self.calls))))
        self._add(msgspec.structs.replace(call, nodes=nodes))

    def _add(self, call: AnyCall) -> None:
        self._makers |= dict.fromkeys(call.writes, len(self.calls))
        self.calls.append(call)

    def _views(self, value: Value) -> Iterator[View]:
        """The value as a buffer of its own, and then as a view of each that it was moved from."""
        if value is None or (whole := aliases.whole(value)) is None:
            return
        yield whole
        if (node := graph.producer(value, *aliases.OPERATORS)) and not self.is_made(value):
            moved = (aliases.aliased(view, value) for view in self._views(node.inputs[0]))
            yield from filter(None, moved)

    def _stored(self, view: View, value: Value) -> View:
        """A view of a constant becomes one of a weight."""
        while value is not None and value.name != view.buffer:
            value = graph.source(value, *aliases.OPERATORS)
        if (array := graph.constant(value)) is not None:
            self.weights[view.buffer] = array
        return view


def _is_all_of(view: View, call: Call) -> bool:
    """Whether a dense view is the call's `out`, element for element."""
    out: View | None = getattr(call, "out", None)
    return out is not None and (out.buffer, out.size) == (view.buffer, view.size)


def _is_private(value: Value, buffer: str) -> bool:
    """Whether it has one reader, as has each value back to the buffer that it is a view of."""
    while value is not None and graph.is_private(value):
        if value.name == buffer:
            return True
        value = graph.source(value, *aliases.OPERATORS)
    return False
