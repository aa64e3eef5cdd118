"""Twelve layers of BERT-base's shape, with seeded weights, against `torch.compile` in fp16."""

import ctypes
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import products
import torch
from clock import STREAM, error, heading, normal, row, times_us
from cuda.bindings import driver as cu
from cudnn_graph import REFUSALS, Graph
from nvmath.bindings.cublasLt import cuBLASLtError
from products import Product
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from routetune.evaluators.backends import gpu
from routetune.evaluators.kernels import nvrtc

LAYERS, WIDTH, HEADS, DEPTH = 12, 768, 12, 64
SHAPES = ((32, 128), (32, 512))
SIZES = {"qkv": (3, 1), "merge": (1, 1), "up": (4, 1), "down": (1, 4)}
FP8, LARGEST_FP8 = torch.float8_e4m3fn, 448
THREADS = 128
NORM = f"add_norm<{WIDTH}>"


class Form(NamedTuple):
    """One way to run the layers."""

    fp8: tuple[str, ...] = ()
    """What takes fp8: products by name, and `attention`."""
    beta: bool = False
    """Whether the product adds the residual, in place of the norm."""
    fuses: bool = True
    """Whether the product with the GELU writes fp8 itself."""


FORMS = {
    "fp16": Form(),
    "fp16, residual by beta": Form(beta=True),
    "fp8 but for merge": Form(("qkv", "up", "down")),
    "fp8 but for merge, residual by beta": Form(("qkv", "up", "down"), beta=True),
    "fp8 products": Form(tuple(SIZES)),
    "fp8 products, quantizing after the GELU": Form(tuple(SIZES), fuses=False),
    "fp8 products and attention": Form((*SIZES, "attention")),
}


def seeded_layer():
    weights = {
        name: (normal(n * WIDTH, k * WIDTH, scale=0.02), normal(n * WIDTH, scale=0.02))
        for name, (n, k) in SIZES.items()
    }
    for name in ("norm1", "norm2"):
        weights[name] = 1 + normal(WIDTH, scale=0.1), normal(WIDTH, scale=0.1)
    return weights


def heads_of(matrix, batch):
    """Views of each WIDTH columns, as batch, heads, tokens and depth."""
    return [each.view(batch, -1, HEADS, DEPTH).transpose(1, 2) for each in matrix.split(WIDTH, 1)]


def torch_layer(x, weights, batch, seen=lambda name, value: value):
    def linear(name, value):
        return functional.linear(seen(name, value), *weights[name])

    qkv = seen("attention", linear("qkv", x))
    mixed = functional.scaled_dot_product_attention(*heads_of(qkv, batch))
    x = x + linear("merge", mixed.transpose(1, 2).reshape(x.shape))
    x = functional.layer_norm(x, (WIDTH,), *weights["norm1"])
    x = x + linear("down", functional.gelu(linear("up", x)))
    return functional.layer_norm(x, (WIDTH,), *weights["norm2"])


def calibrated(x, layers, batch):
    """The output in fp32, and for each layer the factors that bring its inputs to fp8's range."""
    x, scales = x.float(), []

    def seen(name, value):
        scales[-1][name] = LARGEST_FP8 / float(value.abs().max())
        return value

    for weights in layers:
        scales.append({})
        x = torch_layer(
            x, {n: [t.float() for t in pair] for n, pair in weights.items()}, batch, seen
        )
    return x, scales


@cache
def functions():
    capability = gpu.compute_capability(gpu.use("cuda:0"))
    cubin, symbols = nvrtc.compiled(
        Path(__file__).with_suffix(".cu"), [NORM, "quantize"], capability
    )
    module = gpu.call(cu.cuModuleLoadData, cubin)
    return {name: gpu.call(cu.cuModuleGetFunction, module, each) for name, each in symbols.items()}


def kernel(name, threads, *tensors, scale):
    addresses = [0 if each is None else each.data_ptr() for each in tensors]
    parameters = (*addresses, scale), (*[ctypes.c_ulonglong] * len(tensors), ctypes.c_float)
    sizes = threads // THREADS, 1, 1, THREADS, 1, 1, 0
    launch = cu.cuLaunchKernel, functions()[name], *sizes, STREAM.cuda_stream, parameters, 0
    return partial(gpu.call, *launch)


def quantize(x, out, scale):
    return kernel("quantize", x.numel() // 8, x, out, scale=scale)


def attention(qkv, out, batch, scales, plans):
    """Reads Q, K and V where the product left them. All layers load the plan of the first."""
    graph = Graph()
    q, k, v = map(graph.input, heads_of(qkv, batch))
    options = {"attn_scale": DEPTH**-0.5, "generate_stats": False}
    if qkv.dtype == FP8:
        factors = *[1 / scales["attention"]] * 3, 1 / LARGEST_FP8, LARGEST_FP8, scales["merge"]
        numbers = [graph.input(torch.full((1, 1, 1, 1), f * 1.0, device="cuda")) for f in factors]
        mixed, _, *largest = graph.ops.sdpa_fp8(q, k, v, *numbers, **options)
        for each in largest:
            graph.output(each, torch.empty((1, 1, 1, 1), device="cuda"))
    else:
        mixed, _ = graph.ops.sdpa(q, k, v, **options)
    graph.output(mixed, *heads_of(out, batch))
    if not plans:
        graph.build()
        plans.append(graph.ops.serialize())
    return graph.load(plans[0])


class Stack:
    """The layers as a list of launches. They all use the same buffers."""

    def __init__(self, x, layers, all_scales, batch, form):
        self._form, self._rows, self._batch = form, len(x), batch
        self._buffers, self._plans, self._steps = {}, [], []
        if "qkv" in form.fp8:
            self._steps.append(quantize(x, self._input("qkv", 1), all_scales[0]["qkv"]))
        for weights, scales, later in zip(layers, all_scales, [*all_scales[1:], {}], strict=True):
            x = self._add_layer(x, weights, scales, later)
        self._output = x

    def __call__(self):
        for step in self._steps:
            step()
        return self._output

    def _buffer(self, name, widths=1, dtype=torch.float16):
        if (name, dtype) not in self._buffers:
            self._buffers[name, dtype] = normal(self._rows, widths * WIDTH).to(dtype)
        return self._buffers[name, dtype]

    def _input(self, name, widths=1):
        """The buffer that a product, or attention, reads."""
        return self._buffer(name, widths, FP8 if name in self._form.fp8 else torch.float16)

    def _add_layer(self, x, weights, scales, later):
        def product(name, source, out, reader=None, **options):
            weight, bias = weights[name]
            if name in self._form.fp8:
                scale = LARGEST_FP8 / float(weight.abs().max())
                source, weight = self._input(name, SIZES[name][1]), (weight.float() * scale).to(FP8)
                options["alpha"] = 1 / (scale * scales[name])
            out_scale = scales[reader] if out.dtype == FP8 else None
            self._steps.append(Product(source, weight, bias, out, out_scale=out_scale, **options))
            return out

        def add_norm(name, source, residual, norm, reader, scale):
            by_product, by_norm = (residual, None) if self._form.beta else (None, residual)
            summed = product(name, source, self._buffer("summed"), residual=by_product)
            out8 = self._input(reader) if reader in self._form.fp8 else None
            tensors = summed, by_norm, *weights[norm], self._buffer(reader), out8
            self._steps.append(kernel(NORM, 32 * self._rows, *tensors, scale=scale))
            return self._buffer(reader)

        qkv = product("qkv", x, self._input("attention", 3), "attention")
        mixed = self._buffer("merge", 1, qkv.dtype)
        self._steps.append(attention(qkv, mixed, self._batch, scales, self._plans))
        if mixed is not self._input("merge"):
            self._steps.append(quantize(mixed, self._input("merge"), scales["merge"]))
        x = add_norm("merge", mixed, x, "norm1", "up", scales["up"])
        hidden = self._input("down", 4) if self._form.fuses else self._buffer("down", 4)
        product("up", x, hidden, "down", gelu=True)
        if hidden is not self._input("down", 4):
            self._steps.append(quantize(hidden, self._input("down", 4), scales["down"]))
        return add_norm("down", hidden, x, "norm2", "qkv", later.get("qkv", 1.0))


def compare(batch, tokens, layers, compiled_layer):
    x = normal(batch * tokens, WIDTH)
    reference, scales = calibrated(x, layers, batch)

    def peer():
        value = x
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            for weights in layers:
                value = compiled_layer(value, weights, batch)
        return value

    heading(f"{batch} × {tokens}", "µs", "Over torch.compile", "Error")
    launches = {"torch.compile": peer}
    for name, form in FORMS.items():
        try:
            launches[name] = Stack(x, layers, scales, batch, form)
        except (cuBLASLtError, *REFUSALS) as refusal:
            row(name, f"refused: {refusal}", "", "")
    times = times_us(launches, repeats=2, rounds=15)
    for name, us in times.items():
        ratio, loss = times["torch.compile"] / us, error(launches[name](), reference)
        row(name, f"{us:.0f}", f"{ratio:.2f}", f"{loss:.4f}")


def main():
    torch.manual_seed(0)
    layers = [seeded_layer() for _ in range(LAYERS)]
    compiled_layer = torch.compile(torch_layer, dynamic=False, fullgraph=True)
    for batch, tokens in SHAPES:
        compare(batch, tokens, layers, compiled_layer)
    heading("Rows, inputs, outputs, types, GELU, beta", "First, µs", "Best, µs", "Error")
    for kind, (_, times, loss) in products.CHOSEN.items():
        name = " ".join(str(each).removeprefix("torch.") for each in kind)
        row(name, f"{times[0]:.1f}", f"{min(times):.1f}", f"{loss:.4f}")
