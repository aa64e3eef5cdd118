"""cuDNN's attention with biases, bands and grouped queries, and its plans in a new process."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

import torch
from clock import error, heading, normal, row, times_us
from cudnn_graph import REFUSALS, Graph
from torch.nn.functional import scaled_dot_product_attention


class Case(NamedTuple):
    batch: int = 4
    heads: int = 12
    tokens: int = 1024
    depth: int = 64
    key_heads: int = 12
    bias: tuple[int, ...] | None = None
    """Its shape."""
    before: int | None = None
    after: int | None = None
    """How many earlier and later tokens each one sees. None is all."""
    is_padded: bool = False


LONG = Case(batch=1, heads=16, tokens=4096, depth=128, key_heads=16, after=0)
CASES = {
    "plain": Case(),
    "a bias for each head": Case(bias=(1, 12, 1024, 1024)),
    "a bias for each row's keys": Case(bias=(4, 1, 1, 1024)),
    "a dense mask for each row": Case(bias=(4, 1, 1024, 1024)),
    "lengths": Case(is_padded=True),
    "a band of ±64": Case(before=64, after=64),
    "a band of ±64, and lengths": Case(before=64, after=64, is_padded=True),
    "a bias, 197 tokens": Case(batch=16, tokens=197, bias=(1, 12, 197, 197)),
    "causal, 4,096 tokens": LONG,
    "causal, 16 heads over 4": LONG._replace(key_heads=4),
    "the same in a window of 512": LONG._replace(key_heads=4, before=511),
}


class Attention:
    """One case's seeded tensors and graph."""

    def __init__(self, case):
        torch.manual_seed(0)
        heads = case.heads, case.key_heads, case.key_heads
        packed = normal(case.batch, case.tokens, sum(heads), case.depth)
        self.qkv = packed.transpose(1, 2).split(heads, 1)
        self.out = normal(case.batch, case.tokens, case.heads, case.depth).transpose(1, 2)
        self.graph = graph = Graph()
        self.lengths = torch.full((case.batch, 1, 1, 1), case.tokens, dtype=torch.int32).cuda()
        self.bias = normal(*case.bias) if case.bias else None
        options = {"bias": graph.input(self.bias)} if case.bias else {}
        if case.is_padded:
            self.lengths.random_(case.tokens // 2, case.tokens)
            options["use_padding_mask"] = True
            options |= {name: graph.input(self.lengths) for name in ("seq_len_q", "seq_len_kv")}
        mixed, _ = graph.ops.sdpa(
            *map(graph.input, self.qkv),
            attn_scale=case.depth**-0.5,
            generate_stats=False,
            # The left bound counts the token itself, and the right one does not.
            diagonal_band_left_bound=None if case.before is None else case.before + 1,
            diagonal_band_right_bound=case.after,
            **options,
        )
        graph.output(mixed, self.out)
        self.case = case

    def mask(self):
        """As a dense one to add, which is how an exported model has it."""
        case, places = self.case, torch.arange(self.case.tokens, device="cuda")
        ahead = places - places[:, None]
        hidden = (places >= self.lengths) & (ahead != 0)
        if case.before is not None:
            hidden |= ahead < -case.before
        if case.after is not None:
            hidden |= ahead > case.after
        return torch.where(hidden, -torch.inf, 0.0) + (0 if self.bias is None else self.bias)

    def peer(self):
        """PyTorch's call in fp16, with a mask only where it has no other way."""
        case = self.case
        call = partial(scaled_dot_product_attention, enable_gqa=case.key_heads < case.heads)
        if case.before is not None or case.is_padded:
            return partial(call, *self.qkv, self.mask().half())
        return partial(call, *self.qkv, self.bias, is_causal=case.after == 0)

    def error_of(self, launch):
        self.out.fill_(torch.nan)
        launch()
        exact = [each.float() for each in self.qkv]
        reference = scaled_dot_product_attention(*exact, self.mask(), enable_gqa=True)
        is_real = torch.arange(self.case.tokens, device="cuda")[:, None] < self.lengths
        return error(self.out.where(is_real, 0), reference.where(is_real, 0))


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), f"{1000 * (time.perf_counter() - start):.0f}"


def load_all(plans):
    """Return each stored plan's time to load, and its error."""
    results = {}
    for name, plan in plans.items():
        attention = Attention(CASES[name])
        launch, load_ms = timed(attention.graph.load, plan)
        results[name] = load_ms, f"{attention.error_of(launch):.4f}"
    return results


def main():
    heading("Attention", "cuDNN, µs", "PyTorch, µs", "Error", "Build, ms", "Plan, KiB")
    plans = {}
    for name, case in CASES.items():
        try:
            attention = Attention(case)
            launch, build_ms = timed(attention.graph.build)
        except REFUSALS as refusal:
            row(name, f"refused: {refusal}", *[""] * 4)
            continue
        plans[name] = bytes(attention.graph.ops.serialize())
        times = times_us({"ours": launch, "peer": attention.peer()}).values()
        loss = f"{attention.error_of(launch):.4f}"
        row(name, *(f"{us:.1f}" for us in times), loss, build_ms, len(plans[name]) >> 10)
    heading("A stored plan in a new process", "Load, ms", "Error")
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        for name, cells in process.submit(load_all, plans).result().items():
            row(name, *cells)
