"""A Llama-style decoder with seeded weights and a cache, exported with Optimum's names."""

import warnings

import torch
from torch import nn
from torch.nn import functional

LAYERS, WIDTH, HEADS, CACHE_HEADS, HIDDEN, VOCABULARY = 4, 2048, 16, 4, 5632, 32000
DEPTH = WIDTH // HEADS


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(1 + 0.02 * torch.randn(WIDTH))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.gain


def linear(before, after):
    return nn.Linear(before, after, bias=False)


def rotated(x, cos, sin):
    return x * cos + torch.cat([-x[..., DEPTH // 2 :], x[..., : DEPTH // 2]], -1) * sin


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_norm, self.second_norm = Norm(), Norm()
        self.q, self.out = linear(WIDTH, WIDTH), linear(WIDTH, WIDTH)
        self.k, self.v = (linear(WIDTH, CACHE_HEADS * DEPTH) for _ in range(2))
        self.gate, self.up = linear(WIDTH, HIDDEN), linear(WIDTH, HIDDEN)
        self.down = linear(HIDDEN, WIDTH)

    def forward(self, x, past_key, past_value, cos, sin, mask):
        normed, (batch, length, _) = self.first_norm(x), x.shape
        q, k, v = (
            layer(normed).view(batch, length, heads, DEPTH).transpose(1, 2)
            for layer, heads in ((self.q, HEADS), (self.k, CACHE_HEADS), (self.v, CACHE_HEADS))
        )
        key = torch.cat([past_key, rotated(k, cos, sin)], 2)
        value = torch.cat([past_value, v], 2)
        keys, values = (
            each[:, :, None]
            .expand(-1, -1, HEADS // CACHE_HEADS, -1, -1)
            .reshape(batch, HEADS, -1, DEPTH)
            for each in (key, value)
        )
        scores = rotated(q, cos, sin) @ keys.transpose(2, 3) * DEPTH**-0.5 + mask
        x = x + self.out(
            (scores.softmax(-1) @ values).transpose(1, 2).reshape(batch, length, WIDTH)
        )
        normed = self.second_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed)), key, value


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(VOCABULARY, WIDTH), linear(WIDTH, VOCABULARY)
        self.blocks, self.norm = nn.ModuleList(Block() for _ in range(LAYERS)), Norm()
        angles = torch.arange(2048)[:, None] * 1e4 ** (-torch.arange(0, DEPTH, 2) / DEPTH)
        self.register_buffer("cos", angles.repeat(1, 2).cos())
        self.register_buffer("sin", angles.repeat(1, 2).sin())

    def forward(self, ids, attention_mask, positions, *past):
        x, present = self.words(ids), []
        seen = torch.arange(attention_mask.shape[1])[None, None] <= positions[:, :, None]
        mask = torch.where(seen & attention_mask[:, None].bool(), 0.0, -1e9)[:, None]
        cos, sin = (
            functional.embedding(positions, table)[:, None] for table in (self.cos, self.sin)
        )
        for index, block in enumerate(self.blocks):
            x, *cache = block(x, *past[2 * index : 2 * index + 2], cos, sin, mask)
            present += cache
        return self.head(self.norm(x)), *present


def seeded():
    torch.manual_seed(0)
    return Llama().eval()


def export(path):
    warnings.simplefilter("ignore")
    model = seeded()
    parts = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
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
        *(torch.randn(2, CACHE_HEADS, 5, DEPTH) for _ in parts),
    )
    with torch.no_grad():
        torch.onnx.export(
            model,
            values,
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            opset_version=17,
            dynamo=False,
        )
