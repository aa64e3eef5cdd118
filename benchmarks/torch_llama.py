"""The peer of decoder_gpu.py: llama.py in PyTorch, as fast as it usually goes.

Half precision, a static cache, `torch.compile`, and one CUDA graph for a step. The tokens stay on
the GPU until the answer is whole.
"""

import llama
import torch
from torch.nn import functional


class StaticLlama:
    def __init__(self, capacity, device="cuda", dtype=torch.half):
        self.model = llama.seeded().to(device, dtype)
        shape = (1, llama.CACHE_HEADS, capacity, llama.DEPTH)
        self.caches = [
            [torch.zeros(shape, device=device, dtype=dtype) for _ in "kv"]
            for _ in range(llama.LAYERS)
        ]
        self.slots = torch.arange(capacity, device=device)
        self.token = torch.zeros(1, 1, dtype=torch.int64, device=device)
        self.position = torch.zeros(1, dtype=torch.int64, device=device)
        self.answer = torch.zeros(capacity + 1, dtype=torch.int64, device=device)
        self.step = lambda: self.advance(self.next_token)

    def next_token(self, ids, positions):
        model, length = self.model, ids.shape[1]
        x, cos, sin = model.words(ids), model.cos[positions], model.sin[positions]
        seen = self.slots[None] <= positions[:, None]
        for block, (keys, values) in zip(model.blocks, self.caches, strict=True):
            normed = block.first_norm(x)
            q, k, v = (
                layer(normed).view(1, length, -1, llama.DEPTH).transpose(1, 2)
                for layer in (block.q, block.k, block.v)
            )
            keys[:, :, positions] = llama.rotated(k, cos, sin)
            values[:, :, positions] = v
            mixed = functional.scaled_dot_product_attention(
                llama.rotated(q, cos, sin), keys, values, seen, enable_gqa=True
            )
            x = x + block.out(mixed.transpose(1, 2).reshape(1, length, -1))
            normed = block.second_norm(x)
            x = x + block.down(functional.silu(block.gate(normed)) * block.up(normed))
        return model.head(model.norm(x[:, -1:])).argmax(-1)

    def advance(self, next_token):
        self.token.copy_(next_token(self.token, self.position))
        self.position += 1
        self.answer.index_copy_(0, self.position, self.token[0])

    @torch.no_grad()
    def record(self):
        compiled = torch.compile(self.next_token, fullgraph=True)
        for _ in range(3):
            self.advance(compiled)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.advance(compiled)
        self.step = graph.replay

    @torch.no_grad()
    def generate(self, prompt, max_new_tokens):
        ids = torch.tensor([prompt], device=self.token.device)
        self.token.copy_(self.next_token(ids, self.slots[: len(prompt)]))
        self.position.fill_(len(prompt))
        self.answer.index_copy_(0, self.position, self.token[0])
        for _ in range(max_new_tokens - 1):
            self.step()
        return self.answer[len(prompt) : len(prompt) + max_new_tokens].tolist()
