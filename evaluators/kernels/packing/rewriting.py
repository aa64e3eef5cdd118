"""Writes an encoder again for one row that holds all the batch's tokens.

Most nodes stay as they are, since they treat each token alone. Positions become a lookup, attention
learns where each row starts, and pooling gives a value for each of `MOST_ROWS` rows.
"""

from typing import Any

import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.attention.region import Found, attention_at
from routetune.evaluators.kernels.base import PER_THREAD
from routetune.evaluators.kernels.packing import apart, layout, operators
from routetune.evaluators.kernels.packing.beside import Beside, freeze
from routetune.evaluators.kernels.packing.packed_graph import TOKENS, PackedGraph, Shape
from routetune.evaluators.kernels.packing.probes import Dim, Probes
from routetune.evaluators.model import graph, normalize
from routetune.evaluators.model.dependencies import upstream
from routetune.evaluators.model.graph import Value, attribute

_ROWS, _TOKENS = Dim(1, by_rows=True), Dim(1, by_tokens=True)
_HEADS_FIRST = [0, 2, 1, 3]


class Packer:
    """It uses the model up, and raises RouteFailure at whatever cannot be packed."""

    def __init__(self, model: ir.Model, ids: str, mask: str, longest: int) -> None:
        self._model, self._longest = model, longest
        self._probes = probes = Probes(model, ids, mask)
        probes.declare_shapes()
        freeze(model, probes)
        normalize.remove_unused(model)
        self._attentions = {
            found.result: (node, found) for node in model.graph if (found := attention_at(node))
        }
        masks = [mask for _, found in self._attentions.values() for mask in found.masks.terms]
        self._beside = Beside(probes, set(upstream(model.graph.outputs, ())), masks, longest)
        self._new = PackedGraph(model)
        self._made: dict[ir.Value, ir.Value] = {}
        self._counted: tuple[str, int] | None = None
        self._is_relative = False

    def packed(self) -> tuple[ir.Model, layout.Packing]:
        """The new model, whose one open dimension is `TOKENS`, and how to call it."""
        outputs, by_token = list(self._model.graph.outputs), []
        # In the graph's order, so that a deep model does not recurse deeply.
        for result in self._attentions:
            self._of(result)
        for value in outputs:
            leading = [dim for dim in self._probes.dims(value) if dim.is_open]
            is_leading = self._probes.dims(value)[: len(leading)] == leading
            if leading not in ([_ROWS], [_ROWS, _TOKENS]) or not is_leading:
                raise RouteFailure(f"it cannot be packed: '{value.name}' is not by row or by token")
            by_token += [str(value.name)] * (len(leading) == 2)
        model = self._new.finished({str(value.name): self._of(value) for value in outputs})
        own = {value.name for value in self._model.graph.inputs}
        gathered = tuple(str(value.name) for value in model.graph.inputs if value.name in own)
        return model, layout.Packing(
            mask=self._probes.mask,
            longest=self._longest,
            gathered=gathered,
            counted=self._counted,
            by_token=tuple(by_token),
            is_relative=self._is_relative,
        )

    def _of(self, value: Value) -> ir.Value:
        """The value in the packed graph."""
        assert value is not None
        if value not in self._made:
            self._made[value] = self._written(value)
        return self._made[value]

    def _written(self, value: ir.Value) -> ir.Value:
        new, node = self._new, value.producer()
        if (array := graph.constant(value)) is not None:
            return new.constant(array, value.name)
        if value in self._attentions:
            return self._attention(*self._attentions[value])
        if (table := self._beside.table(value)) is not None:
            (axis,) = self._probes.token_axes(value)
            return new.by_column(table, self._shape(value), axis)
        if (pad_id := self._beside.counted_from(value)) is not None:
            self._counted = self._probes.ids, pad_id
            return new.cast(new.by_token(layout.COUNTED), value.dtype)
        if node is None:
            return new.cast(new.by_token(str(value.name)), value.dtype)
        return self._pooled(node) or self._unmasked(node) or self._copied(node, value)

    def _copied(self, node: ir.Node, value: ir.Value) -> ir.Value:
        new = self._new
        if value in self._probes.reads and not apart.keeps_apart(node, self._probes):
            raise RouteFailure(f"it cannot be packed: '{node.name}' reads several tokens or rows")
        if graph.is_op(node, *graph.RESHAPES):
            return new.reshaped(self._of(node.inputs[0]), self._shape(value), node.name)
        if graph.is_op(node, "Expand"):
            return new.expanded(self._of(node.inputs[0]), self._shape(value))
        inputs = [each and self._of(each) for each in node.inputs]
        if graph.is_op(node, "Gather"):
            inputs[1] = new.uncast(inputs[1])
        results = new.copy(node, inputs, [self._shape(each) for each in node.outputs])
        self._made |= dict(zip(node.outputs, results, strict=True))
        return self._made[value]

    def _unmasked(self, node: ir.Node) -> ir.Value | None:
        """A product with the mask, of which only the ones are left."""
        for own, mask in graph.both_orders(node if graph.is_op(node, "Mul") else None):
            keeps_shape = own and self._shape(own) == self._shape(node.outputs[0])
            if mask and keeps_shape and self._beside.is_one(mask):
                return self._of(own)
        return None

    def _pooled(self, node: ir.Node) -> ir.Value | None:
        """Each row's first token, the sum of its real ones, or their number."""
        source = node.inputs[0] if graph.is_op(node, "Gather", "Slice", "ReduceSum") else None
        dims = self._probes.dims(source) if source else []
        if source is None or dims[:2] != [_ROWS, _TOKENS] or any(d.is_open for d in dims[2:]):
            return None
        new, shape = self._new, self._shape(node.outputs[0])
        axes = [attribute(node, "axis", 0)] if node.op_type == "Gather" else apart.named_axes(node)
        if [axis % len(dims) for axis in axes or ()] != [1]:
            return None
        if node.op_type != "ReduceSum":
            bounds = [graph.scalar(each) for each in node.inputs[1:3]]
            return (
                new.firsts(self._of(source), shape, node.name) if bounds in ([0], [0, 1]) else None
            )
        if self._beside.is_one(source) and self._beside.is_zero_at_padding(source):
            return new.counts(shape, source.dtype)
        product = graph.producer(source, "Mul")
        factors = [each for each in (product.inputs if product else ()) if each]
        if any(map(self._beside.is_zero_at_padding, factors)) and dims[-1].size % PER_THREAD == 0:
            return new.sums(self._of(source), shape, node.name)
        return None

    def _attention(self, node: ir.Node, found: Found) -> ir.Value:
        new = self._new
        given = found.query, found.key, found.value
        orders = (
            _HEADS_FIRST,
            [0, 3, 1, 2] if found.is_key_transposed else _HEADS_FIRST,
            _HEADS_FIRST,
        )
        inputs = []
        for value, order in zip(given, orders, strict=True):
            dims = self._probes.dims(value) if value else []
            if len(dims) != 4 or [dims[axis] for axis in order[:2]] != [_ROWS, _TOKENS]:
                raise RouteFailure(f"it cannot be packed: '{node.name}' is not self-attention")
            inputs.append(new.transposed(self._of(value), order))
        band, bias = self._beside.hiding(found.masks.terms, str(node.name))
        settings: dict[str, Any] = band | ({"after": 0} if found.masks.is_causal else {})
        self._is_relative |= bool(settings) or bias is not None
        settings |= {"scale": float(found.scale), "longest": self._longest}
        inputs += [] if bias is None else [new.constant(bias)]
        shape = self._shape(found.result)
        if found.is_result_transposed:
            return new.own(operators.ATTENTION, inputs, shape, node.name, **settings)
        turned = [shape[axis] for axis in _HEADS_FIRST]
        result = new.own(operators.ATTENTION, inputs, turned, node.name, **settings)
        return new.transposed(result, _HEADS_FIRST)

    def _shape(self, value: ir.Value) -> Shape:
        """With tokens there is one row. Without them there are `MOST_ROWS`."""
        dims = self._probes.dims(value)
        rows = 1 if any(dim.by_tokens for dim in dims) else layout.MOST_ROWS
        if any(dim.by_tokens and dim.size != 1 for dim in dims):
            raise RouteFailure(f"it cannot be packed: '{value.name}' joins tokens to another axis")
        return [TOKENS if d.by_tokens else d.size * (rows if d.by_rows else 1) for d in dims]
