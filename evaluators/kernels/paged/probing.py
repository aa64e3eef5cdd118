"""Runs the small parts of a decoder's graph that make its masks and its rotary angles.

Exporters write those in too many ways to match, so the kernels go by what they give.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import onnx_ir as ir

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import files, graph
from routetune.evaluators.model.dependencies import upstream
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.static_cache import is_past
from routetune.evaluators.model.steps import IDS, MASK, POSITIONS
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.passes.attention.scores import HIDDEN_BELOW, Mask

_TOKENS_AT_ONCE = 4096
_FEW = 3


class Probes:
    """Of one model, up to so many tokens."""

    def __init__(self, model: ir.Model, context: int) -> None:
        self._model, self.context = model, context
        self._session = cache(self._open)
        self.angles, self.window = cache(self._angles), cache(self._window)

    def _window(self, masks: Sequence[Mask]) -> int:
        """How many keys a query sees at most. They must be its own, and those just before it."""
        last = self.context - 1
        window = int(self._seen(masks, last, 1).sum())
        new = min(_FEW, self.context)
        for old in {0, *(min(each, self.context - new) for each in (window - 1, last))}:
            distances = old + np.arange(new)[:, None] - np.arange(old + new)
            wanted = (distances >= 0) & (distances < window)
            if old < 0 or not np.array_equal(self._seen(masks, old, new), wanted):
                raise RouteFailure("its attention is neither causal nor a sliding window")
        return window

    def _angles(self, cos: ir.Value, sin: ir.Value) -> Array:
        """For each position, the cosines of half a head, and then the sines."""
        tables = []
        for start in range(0, self.context, _TOKENS_AT_ONCE):
            new = min(_TOKENS_AT_ONCE, self.context - start)
            both = [self._value(each, start, new).reshape(new, 2, -1) for each in (cos, sin)]
            if any((each[:, 0] != each[:, 1]).any() for each in both):
                raise RouteFailure("the two halves of its heads are rotated by different angles")
            tables.append(np.concatenate([each[:, 0] for each in both], axis=1))
        return np.concatenate(tables)

    def _seen(self, masks: Sequence[Mask], old: int, new: int) -> Array:
        seen = np.ones((new, old + new), bool)
        for mask in masks:
            term = self._value(_uncut(mask.value), old, new)[..., : old + new]
            term = np.where(term, *mask.fills) if mask.fills else term
            if term.size > seen.size or ((term != 0) & (term > HIDDEN_BELOW)).any():
                raise RouteFailure("its attention has a bias")
            seen &= term.reshape(term.shape[-2:]) == 0
        return seen

    def _value(self, value: ir.Value, old: int, new: int) -> Array:
        session, inputs = self._session(value)
        outputs = session.try_to_run(dict(_input(each, old, new) for each in inputs))
        if outputs is None:
            raise RouteFailure(f"'{value.name}' cannot be computed for {old + new} tokens")
        return outputs[str(value.name)]

    def _open(self, value: ir.Value) -> tuple[Reference, list[ir.Value]]:
        inputs = [each for each in upstream([value], ()) if each.is_graph_input()]
        piece = ir.convenience.extract(self._model.graph, inputs, [value])
        model = ir.Model(piece, ir_version=self._model.ir_version)
        return Reference(files.serialize(model)), inputs


def _uncut(mask: graph.Value) -> ir.Value:
    """Some exports cut the mask to each layer's keys, which would take the whole model to run."""
    while (cut := graph.producer(mask, "Slice")) and graph.scalar(cut.inputs[1]) == 0:
        mask = cut.inputs[0]
    assert mask is not None
    return mask


def _input(value: ir.Value, old: int, new: int) -> tuple[str, Array]:
    """That of one row, with so many tokens in its cache and so many after them."""
    name, sizes = str(value.name), graph.sizes(value)
    assert value.dtype is not None
    positions = old + np.arange(new)
    if is_past(name):
        return name, np.zeros((1, sizes[1] or 1, old, sizes[3] or 1), value.dtype.numpy())
    known: Tensors = {
        IDS: np.zeros((1, new)),
        MASK: np.ones((1, old + new)),
        POSITIONS: positions[None],
        "cache_position": positions,
    }
    if name not in known:
        raise RouteFailure(f"its masks or its angles depend on the input '{name}'")
    return name, known[name].astype(value.dtype.numpy())
