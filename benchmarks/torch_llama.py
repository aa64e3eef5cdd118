"""The peer of decoder_gpu.py: llama.py in PyTorch, as fast as it usually goes.

Half precision, a static cache, `torch.compile` with frozen weights, and one CUDA graph for a step.
The prompts are computed in one padded call. The tokens stay on the GPU until the answers are whole.
"""

import torch
import torch._inductor.config
from torch.nn import functional

attend = functional.scaled_dot_product_attention


class StaticLlama:
    def __init__(self, model, rows, capacity, device="cuda", dtype=torch.half):
        self.model = model.to(device, dtype)
        for weight in model.parameters():
            weight.data = weight.data.contiguous()
        own = model.blocks[0].shape
        shape = (rows, own.cache_heads, capacity, own.depth)
        self.caches = [
            [torch.zeros(shape, device=device, dtype=dtype) for _ in "kv"] for _ in model.blocks
        ]
        self.rows, self.slots = (torch.arange(size, device=device) for size in (rows, capacity))
        self.tokens, self.positions = torch.zeros_like(self.rows), torch.zeros_like(self.rows)
        self.answers = torch.zeros(rows, capacity + 1, dtype=torch.int64, device=device)
        self.step = lambda: self.advance(self.next_tokens)

    def first_tokens(self, ids, lengths):
        """Padding on the right needs no mask, which lets it use FlashAttention."""
        model, length = self.model, ids.shape[1]
        x, cos, sin = model.words(ids), model.cos[:length], model.sin[:length]
        for block, (keys, values) in zip(model.blocks, self.caches, strict=True):
            q, k, v = block.heads(x, cos, sin)
            keys[:, :, :length], values[:, :, :length] = k, v
            x = block.after(x, attend(q, k, v, is_causal=True, enable_gqa=True))
        return model.head(model.norm(x[self.rows, lengths - 1])).argmax(-1)

    def next_tokens(self, ids, positions):
        model, x = self.model, self.model.words(ids[:, None])
        cos, sin = model.cos[positions][:, None, None], model.sin[positions][:, None, None]
        seen = (self.slots[None] <= positions[:, None])[:, None, None]
        for block, (keys, values) in zip(model.blocks, self.caches, strict=True):
            q, k, v = block.heads(x, cos, sin)
            keys[self.rows, :, positions], values[self.rows, :, positions] = k[:, :, 0], v[:, :, 0]
            x = block.after(x, attend(q, keys, values, seen, enable_gqa=True))
        return model.head(model.norm(x[:, 0])).argmax(-1)

    def advance(self, next_tokens):
        self.tokens.copy_(next_tokens(self.tokens, self.positions))
        self.positions += 1
        self.answers.scatter_(1, self.positions[:, None], self.tokens[:, None])

    @torch.no_grad()
    def record(self):
        torch._inductor.config.freezing = True
        compiled = torch.compile(self.next_tokens, fullgraph=True, dynamic=False)
        for _ in range(3):
            self.advance(compiled)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.advance(compiled)
        self.step = graph.replay

    @torch.no_grad()
    def generate(self, prompts, max_new_tokens):
        lengths = list(map(len, prompts))
        padded = [[*each, *[0] * (max(lengths) - len(each))] for each in prompts]
        self.positions.copy_(torch.tensor(lengths))
        ids = torch.tensor(padded, device=self.tokens.device)
        self.tokens.copy_(self.first_tokens(ids, self.positions))
        self.answers.scatter_(1, self.positions[:, None], self.tokens[:, None])
        for _ in range(max_new_tokens - 1):
            self.step()
        answers = self.answers.tolist()
        return [row[n : n + max_new_tokens] for row, n in zip(answers, lengths, strict=True)]
