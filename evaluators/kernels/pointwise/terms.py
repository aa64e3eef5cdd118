"""The terms of pointwise.cu, each with the view that gives a value's elements from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from routetune.evaluators.kernels import layouts
from routetune.evaluators.kernels.base import PER_THREAD
from routetune.evaluators.kernels.lowering import Unsuited
from routetune.evaluators.kernels.views import FP16, View

_LONGEST_TEXT = 4000
"""A value that is used twice is written twice."""
_MOST_UNALIGNED, _MOST_SCATTERED = 1 << 23, 1 << 18
"""Values that take microseconds, whoever reads them. TensorRT's transposes are better than ours."""
_SHORTEST_RUN, _LONGEST_STEP = 4, 2


@dataclass(frozen=True)
class Term:
    """It keeps its elements in its operands' order, so that a pair of Transposes cancels."""

    text: str
    view: View

    @classmethod
    def number(cls, number: float, shape: Sequence[int] = ()) -> Self:
        bits = np.float32(number).view(np.uint32)
        return cls(f"Number<{bits}u>", View.dense("", FP16, ()).broadcast(shape))

    def activated(self, kind: str) -> Self:
        return replace(self, text=f"Activated<{kind}, {self.text}>")

    def dense(self, order: layouts.Order = ()) -> str:
        """The text of its elements with the axes in this order, or else in their own."""
        view = self.view.transposed(*order) if order else self.view
        if len(self.text) > _LONGEST_TEXT:
            raise Unsuited
        if self.text.startswith("Number") or (view.is_dense and not view.offset):
            return self.text
        *outer, (size, stride) = runs = view.runs or [(1, 0)]
        is_scattered = stride > _LONGEST_STEP or (stride and size < _SHORTEST_RUN)
        if is_scattered and view.size > _MOST_SCATTERED:
            raise Unsuited
        starts = (view.offset, *(step for _, step in outer)) if stride else ()
        require_quick(view.size, size if stride <= 1 else 1, *starts)
        listed = ", ".join(f"Run<{size}, {stride}>" for size, stride in reversed(runs))
        return f"Strided<{self.text}, {view.offset}, {listed}>"


def binary(operator: str, *operands: Term) -> Term:
    """Add, Sub, Mul or Div, with broadcasting."""
    shape = np.broadcast_shapes(*(each.view.shape for each in operands))
    a, b = (replace(each, view=each.view.broadcast(shape)) for each in operands)
    order = _order_of(a, b)
    return _stored(f"Binary<{operator}, {a.dense(order)}, {b.dense(order)}>", shape, order)


def joined(parts: Sequence[Term], axis: int) -> Term:
    shape, order = list(parts[0].view.shape), _order_of(*parts)
    shape[axis] = sum(each.view.shape[axis] for each in parts)
    inner = order[order.index(axis % len(shape)) :]
    spans = (math.prod(each.view.shape[n] for n in inner) for each in parts)
    (text, span), *others = zip((each.dense(order) for each in parts), spans, strict=True)
    for other, other_span in others:
        require_quick(math.prod(shape), span, other_span)
        text, span = f"Joined<{text}, {span}, {other}, {other_span}>", span + other_span
    return _stored(text, shape, order)


def padded(x: Term, pads: Sequence[int], number: float) -> Term:
    """`pads` are as ONNX lists them."""
    rank = len(x.view.shape)
    for axis in range(rank):
        shapes = (x.view.narrowed(axis, 0, size).shape for size in pads[axis::rank])
        before, after = (Term.number(number, shape) for shape in shapes)
        if len(parts := [each for each in (before, x, after) if each.view.size]) > 1:
            x = joined(parts, axis)
    return x


def require_quick(size: int, *steps: int) -> None:
    """Many values must be read a word at a time."""
    if size > _MOST_UNALIGNED and math.gcd(*steps) % PER_THREAD:
        raise Unsuited


def _order_of(*terms: Term) -> layouts.Order:
    """That of the one with the most elements of its own. Axes that it repeats come first."""
    views = (each.view for each in terms)
    view = max(views, key=lambda v: math.prod(size for size, stride in v.runs if stride))
    return tuple(sorted(range(len(view.shape)), key=lambda n: -(view.strides[n] or math.inf)))


def _stored(text: str, shape: Sequence[int], order: layouts.Order) -> Term:
    view = View.dense("", FP16, [shape[axis] for axis in order])
    return Term(text, view.transposed(*layouts.inverse(order)))
