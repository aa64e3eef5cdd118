"""The peer of decoder_gpu.py: llama.py in PyTorch, as fast as it usually goes.

Half precision, a static cache, `torch.compile` with frozen weights, and one CUDA graph for a step.
The tokens stay on the GPU until the answer is whole.
"""

import llama
import torch
import torch._inductor.config
from torch.nn import functional

attend = functional.scaled_dot_product_attention


class StaticLlama:
    def __init__(self, model, capacity, device="cuda", dtype=torch.half):
        self.model = model.to(device, dtype)
        for weight in model.parameters():
            weight.data = weight.data.contiguous()
        self.depth = model.blocks[0].shape.depth
        shape = (1, model.blocks[0].shape.cache_heads, capacity, self.depth)
        self.caches = [
            [torch.zeros(shape, device=device, dtype=dtype) for _ in "kv"] for _ in model.blocks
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
                layer(normed).view(1, length, -1, self.depth).transpose(1, 2)
                for layer in (block.q, block.k, block.v)
            )
            keys[:, :, positions] = llama.rotated(k, cos, sin, self.depth)
            values[:, :, positions] = v
            q = llama.rotated(q, cos, sin, self.depth)
            if length == 1:
                mixed = attend(q, keys, values, seen, enable_gqa=True)
            else:  # A prompt needs no mask, which lets it use FlashAttention.
                own = keys[:, :, :length], values[:, :, :length]
                mixed = attend(q, *own, is_causal=True, enable_gqa=True)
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
        torch._inductor.config.freezing = True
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
