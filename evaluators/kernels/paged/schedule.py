"""Lists the calls of one step of a decoder, for a number of tokens."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from msgspec.structs import replace

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.base import PER_THREAD
from routetune.evaluators.kernels.calls import AnyCall
from routetune.evaluators.kernels.few_rows.layers import Buffers, Layer, Weight, lowered
from routetune.evaluators.kernels.norms.call import Norm as NormCall
from routetune.evaluators.kernels.paged.call import (
    CHOSEN,
    KEPT,
    LOGITS,
    TABLES,
    TILE_QUERIES,
    TILES,
    TOKENS,
    PagedAttention,
    TokenRows,
)
from routetune.evaluators.kernels.paged.form import DecoderForm
from routetune.evaluators.kernels.paged.parts import Linear, Norm
from routetune.evaluators.kernels.paged.probing import Probes
from routetune.evaluators.kernels.paged.stack import Attending, Stack
from routetune.evaluators.kernels.views import FP16, View
from routetune.evaluators.model.paged_cache import pages_for

# An H100 holds so many warps of attend.cu at once, times their depth.
_RESIDENT = 1 << 17
_MOST_SPLITS = 64


class Schedule:
    """It reads each weight once, for all the steps that it lists."""

    def __init__(self, stack: Stack, probes: Probes, buffers: Buffers) -> None:
        self._stack, self._probes, self._buffers = stack, probes, buffers
        self._layer = cache(_layer)
        layers = [attending for attending, _ in stack.blocks]
        self.form = DecoderForm(
            pasts=tuple(name for each in layers for name in each.pasts),
            heads=layers[0].keys.count,
            depth=layers[0].keys.depth,
            tile_tokens=min(
                TILE_QUERIES * each.keys.count // each.queries.count for each in layers
            ),
            vocabulary=stack.head.shape[1],
            context=probes.context,
        )

    def inputs(self, tokens: int, rows: int, *, has_prompts: bool) -> dict[str, View]:
        """Those of a step of so many requests. Without prompts, each has one token."""
        shapes: dict[str, tuple[int, ...]] = {TOKENS: (tokens, 4)}
        if has_prompts:
            shapes |= {KEPT: (rows, 4), TILES: (tokens // self.form.tile_tokens + rows, 2)}
        shapes[TABLES] = (rows * pages_for(self.form.context),)
        views = {name: View.dense(name, "int64", shape) for name, shape in shapes.items()}
        return views | {CHOSEN: View.dense(CHOSEN, "int32", [rows])}

    def calls(self, inputs: dict[str, View]) -> tuple[list[AnyCall], View]:
        """The calls, and the logits that they write, whose rows are rounded up to whole words."""
        stack, constant, chosen = self._stack, self._buffers.constant, inputs[CHOSEN]
        x = self._buffers.temporary(FP16, inputs[TOKENS].shape[0], stack.words.shape[1])
        words, places = constant(stack.words), stack.places
        table = None if places is None else constant(places)
        calls: list[AnyCall] = [
            TokenRows(tokens=inputs[TOKENS], chosen=chosen, rows=words, places=table, out=x)
        ]
        for number, (first, second) in enumerate(stack.blocks):
            qkv = self._product(calls, x, first.qkv, first.norm)
            calls.append(attention := self._attention(first, number, qkv, inputs))
            x = self._product(calls, attention.out, (first.out,), residual=x)
            form = second.activation, second.is_gated
            hidden = self._product(calls, x, second.up, second.norm, form=form)
            x = self._product(calls, hidden, (second.out,), residual=x)
        if kept := inputs.get(KEPT):
            every, x = x, self._buffers.temporary(FP16, kept.shape[0], x.shape[1])
            calls.append(TokenRows(tokens=kept, chosen=chosen, rows=every, out=x))
        width = self.form.vocabulary + -self.form.vocabulary % PER_THREAD
        logits = View.dense(LOGITS, "float32", [x.shape[0], width])
        return calls, self._product(calls, x, (stack.head,), stack.norm, out=logits)

    def _product(
        self,
        calls: list[AnyCall],
        x: View,
        parts: tuple[Linear, ...],
        norm: Norm | None = None,
        *,
        form: tuple[str, bool] = ("none", False),
        residual: View | None = None,
        out: View | None = None,
    ) -> View:
        """Add its calls, and return its result. Only an RMSNorm joins the product."""
        buffers, rows = self._buffers, x.shape[0]
        x = View.dense(x.buffer, FP16, [rows, x.size // rows])
        if norm and (norm.centres or norm.shift is not None):
            calls.append(own := self._norm(x, norm))
            x, norm = own.out, None
        layer = self._layer(parts, norm, *form)
        out = out or buffers.temporary(FP16, rows, len(layer.weight.matrix) // (1 + layer.is_gated))
        nodes = tuple(str(node.name) for each in parts for node in each.weight.consumers())
        calls.append(replace(lowered(layer, buffers, x, out, residual), nodes=nodes))
        return out

    def _norm(self, x: View, norm: Norm) -> NormCall:
        return NormCall(
            x=x,
            residual=None,
            gain=self._buffers.constant(norm.gain),
            shift=None if norm.shift is None else self._buffers.constant(norm.shift),
            epsilon=float(norm.epsilon),
            centres=norm.centres,
            summed=None,
            out=self._buffers.temporary(FP16, *x.shape),
        )

    def _attention(
        self, found: Attending, layer: int, qkv: View, inputs: dict[str, View]
    ) -> PagedAttention:
        buffers, keys, tokens = self._buffers, found.keys, qkv.shape[0]
        queries = tokens * found.queries.count
        warps = max(1, queries // TILE_QUERIES) if TILES in inputs else tokens * keys.count
        splits = min(_MOST_SPLITS, 1 << max(0, (_RESIDENT // keys.depth // warps).bit_length() - 1))
        norms = [each.norm for each in (found.queries, keys) if each.norm]
        return PagedAttention(
            tokens=inputs[TOKENS],
            tables=inputs[TABLES],
            tiles=inputs.get(TILES),
            qkv=qkv,
            gains=buffers.constant(np.stack([each.gain for each in norms])) if norms else None,
            epsilon=float(norms[0].epsilon) if norms else 0.0,
            angles=buffers.constant(self._probes.angles(*keys.angles)) if keys.angles else None,
            scale=found.scale,
            window=self._probes.window(found.masks),
            layer=layer,
            heads=keys.count,
            parts=buffers.temporary("float32", queries, splits, keys.depth) if splits > 1 else None,
            weights=buffers.temporary("float32", queries, splits, 2) if splits > 1 else None,
            out=buffers.temporary(FP16, tokens, found.queries.count, keys.depth),
        )


def _layer(parts: Sequence[Linear], norm: Norm | None, activation: str, is_gated: bool) -> Layer:
    """The products side by side, with outputs of zero up to a whole word."""
    weights = [Weight.of(each.weight, output_axis=int(not each.is_transposed)) for each in parts]
    known = [each for each in weights if each]
    if len(known) < len(parts) or len({(each.bits, each.sharing) for each in known}) > 1:
        raise RouteFailure(f"the kernels cannot read the weight '{parts[0].weight.name}'")
    spare = -sum(each.shape[1] for each in parts) % PER_THREAD
    matrix, scales = known[0].matrix[:spare], known[0].scales
    zeros = Weight(np.zeros_like(matrix), None if scales is None else scales[:spare])
    weight, bias = Weight.joined([*known, zeros]), None
    if not weight.has_whole_words:
        raise RouteFailure(f"the rows of '{parts[0].weight.name}' do not fill whole words")
    if any(each.bias is not None for each in parts):
        biases = [np.zeros(each.shape[1]) if each.bias is None else each.bias for each in parts]
        bias = np.concatenate([*biases, np.zeros(spare)])
    gain, epsilon = (norm.gain, norm.epsilon) if norm else (None, 0.0)
    return Layer(weight, bias, gain, epsilon, activation, is_gated)
