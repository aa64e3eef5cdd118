"""A Llama-style decoder with seeded weights and a cache, exported with Optimum's names."""

import io
import json
import warnings
from typing import NamedTuple

import onnx
import onnx_ir as ir
import torch
from torch import nn
from torch.nn import functional


class Shape(NamedTuple):
    layers: int
    heads: int
    cache_heads: int
    depth: int
    width: int
    hidden: int
    vocabulary: int
    norms_heads: bool = False


CONTEXT = 4096
BILLION = Shape(22, 32, 4, 64, 2048, 5632, 32000)  # TinyLlama's, with 1.1 billion weights.
QWEN = Shape(12, 16, 8, 128, 1024, 3072, 151936, True)  # Qwen3-0.6B's widths.
TINY = Shape(2, 4, 2, 64, 256, 512, 1000, True)  # To try the benchmark itself.


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(1 + 0.02 * torch.randn(width))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.gain


def linear(before, after):
    """Its weight lies in memory as ONNX wants it, which spares the export a copy."""
    layer, bound = nn.Linear(before, after, bias=False, device="meta"), before**-0.5
    layer.weight = nn.Parameter(torch.empty(before, after).uniform_(-bound, bound).T)
    return layer


def rotated(x, cos, sin, depth):
    return x * cos + torch.cat([-x[..., depth // 2 :], x[..., : depth // 2]], -1) * sin


class Block(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.shape, width = shape, shape.width
        self.first_norm, self.second_norm = Norm(width), Norm(width)
        self.q_norm, self.k_norm = (
            Norm(shape.depth) if shape.norms_heads else nn.Identity() for _ in range(2)
        )
        mixed = shape.heads * shape.depth
        self.q, self.out = linear(width, mixed), linear(mixed, width)
        self.k, self.v = (linear(width, shape.cache_heads * shape.depth) for _ in range(2))
        self.gate, self.up = linear(width, shape.hidden), linear(width, shape.hidden)
        self.down = linear(shape.hidden, width)

    def heads(self, x, cos, sin):
        """The queries, keys and values, as [batch, heads, tokens, depth]."""
        normed, (batch, length, _) = self.first_norm(x), x.shape
        heads, cache_heads, depth = self.shape.heads, self.shape.cache_heads, self.shape.depth
        q, k, v = (
            layer(normed).view(batch, length, count, depth).transpose(1, 2)
            for layer, count in ((self.q, heads), (self.k, cache_heads), (self.v, cache_heads))
        )
        return rotated(self.q_norm(q), cos, sin, depth), rotated(self.k_norm(k), cos, sin, depth), v

    def after(self, x, mixed):
        """The block's result, from its attention's."""
        mixed = mixed.transpose(1, 2)
        x = x + self.out(mixed.reshape(*x.shape[:2], self.shape.heads * self.shape.depth))
        normed = self.second_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))

    def forward(self, x, past_key, past_value, cos, sin, mask):
        heads, cache_heads, depth = self.shape.heads, self.shape.cache_heads, self.shape.depth
        batch, (q, k, v) = x.shape[0], self.heads(x, cos, sin)
        key, value = torch.cat([past_key, k], 2), torch.cat([past_value, v], 2)
        keys, values = (
            each[:, :, None]
            .expand(-1, -1, heads // cache_heads, -1, -1)
            .reshape(batch, heads, -1, depth)
            for each in (key, value)
        )
        scores = q @ keys.transpose(2, 3) * depth**-0.5 + mask
        return self.after(x, scores.softmax(-1) @ values), key, value


class Llama(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.words = nn.Embedding(shape.vocabulary, shape.width)
        self.head = linear(shape.width, shape.vocabulary)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.norm = Norm(shape.width)
        rates = 1e4 ** (-torch.arange(0, shape.depth, 2) / shape.depth)
        angles = torch.arange(CONTEXT)[:, None] * rates
        self.register_buffer("cos", angles.repeat(1, 2).cos())
        self.register_buffer("sin", angles.repeat(1, 2).sin())

    def forward(self, ids, attention_mask, positions, *past):
        x, present = self.words(ids), []
        slots = torch.arange(attention_mask.shape[1])
        seen = slots[None, None] <= slots[None, past[0].shape[2] :, None]
        mask = torch.where(seen & attention_mask[:, None].bool(), 0.0, -1e9)[:, None]
        cos, sin = (
            functional.embedding(positions, table)[:, None] for table in (self.cos, self.sin)
        )
        for index, block in enumerate(self.blocks):
            x, *cache = block(x, *past[2 * index : 2 * index + 2], cos, sin, mask)
            present += cache
        return self.head(self.norm(x)), *present


def seeded(shape):
    torch.manual_seed(0)
    return Llama(shape).eval()


def export(path, shape):
    """The weights are written beside the graph, and never pass through the exporter."""
    model = seeded(shape)
    exported = ir.from_proto(onnx.load_from_string(traced(shape)))
    graph, weights = exported.graph, model.state_dict()
    for node in graph:
        for value in node.outputs:
            value.shape = value.shape if value.is_graph_output() else None
    graph.outputs[0].shape = ir.Shape(["batch_size", "sequence_length", shape.vocabulary])
    for value in [each for each in graph.inputs if each.name in weights]:
        weight, user = weights[value.name], value.consumers()[0]
        graph.inputs.remove(value)
        if user.op_type == "Transpose":  # A linear layer's.
            weight = weight.T.contiguous()
            user.outputs[0].replace_all_uses_with(value)
            graph.remove(user, safe=True)
        value.const_value = ir.Tensor(weight.numpy())
        value.shape = value.const_value.shape
        graph.register_initializer(value)
    ir.save(exported, path, external_data=f"{path.name}.data")
    path.with_name("config.json").write_text(json.dumps({"max_position_embeddings": CONTEXT}))
    return model


def traced(shape):
    """The graph, with the weights as inputs.

    The exporter's time grows with the weights, so it gets few where no node states their size.
    """
    model = seeded(shape._replace(hidden=8, vocabulary=8))
    parts = [f"{layer}.{part}" for layer in range(shape.layers) for part in ("key", "value")]
    tokens = {0: "batch_size", 1: "sequence_length"}
    inputs = {
        "input_ids": tokens,
        "attention_mask": {0: "batch_size", 1: "total_sequence_length"},
        "position_ids": tokens,
        **{
            f"past_key_values.{part}": {0: "batch_size", 2: "past_sequence_length"}
            for part in parts
        },
    }
    outputs = {
        "logits": tokens,
        **{f"present.{part}": {0: "batch_size", 2: "total_sequence_length"} for part in parts},
    }
    ones = torch.ones(2, 8, dtype=torch.int64)
    values = (
        ones[:, :3],
        ones,
        ones[:, :3] * 5,
        *(torch.randn(2, shape.cache_heads, 5, shape.depth) for _ in parts),
    )
    file = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            values,
            file,
            export_params=False,
            do_constant_folding=False,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()
