"""On a GPU: each kernel's region at a real size, as one TensorRT plan and as steps.

Both forms take and give fp32, so both times include two casts.
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, closing
from functools import partial
from pathlib import Path

import numpy as np
from common import print_table

from routetune.evaluators import backends
from routetune.evaluators.backends import timing
from routetune.evaluators.backends.interleaving import interleaved
from routetune.evaluators.errors import RouteFailure

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support import steps
from support.models import build, normal, rel, signature

WINDOW = timing.Window(warm_up_ms=10, timed_ms=20)
AHEAD = np.arange(1024) - np.arange(1024)[:, None]


def attention(mask=None):
    heads = 4, 12, 1024, 64
    body = f"""kt = Transpose<perm=[0,1,3,2]>(k) raw = MatMul(q, kt) scaled = Div(raw, root)
    {"scores = Identity(scaled)" if mask is None else "scores = Add(scaled, mask)"}
    p = Softmax<axis=-1>(scores) y = MatMul(p, v)"""
    model = build(
        signature(4, q=heads, k=heads, v=heads), body, root=8.0, mask=0.0 if mask is None else mask
    )
    return model, {"cuDNN": (["cudnn_attention"], "fp16")}


def padded_attention():
    """Generated inputs fall under the limit, so nothing is padded, as in the suite."""
    heads = 32, 12, 128, 64
    body = """kt = Transpose<perm=[0,1,3,2]>(k) raw = MatMul(q, kt) scaled = Div(raw, root)
    seen = Less(mask, root) term = Where(seen, zero, hidden) scores = Add(scaled, term)
    p = Softmax<axis=-1>(scores) y = MatMul(p, v)"""
    inputs = signature(4, q=heads, k=heads, v=heads, mask=(32, 1, 1, 128))
    forms = {"a bias": "cudnn_attention", "lengths": "cudnn_padded_attention"}
    model = build(inputs, body, root=8.0, zero=0.0, hidden=-1e9)
    return model, {form: ([kernel], "fp16") for form, kernel in forms.items()}


def feed_forward():
    layer = """n{0} = LayerNormalization(x{0}, gain, gain) a{0} = MatMul(n{0}, up)
    b{0} = Add(a{0}, bias) c{0} = Gelu<approximate="tanh">(b{0})
    d{0} = MatMul(c{0}, down) x{1} = Add(x{0}, d{0}) """
    body = "".join(layer.format(n, n + 1) for n in range(4)) + "y = Identity(x4)"
    weights = {"up": normal(768, 3072) / 28, "down": normal(3072, 768) / 55, "bias": normal(3072)}
    model = build(signature(2, x0=(4096, 768)), body, opset=20, gain=normal(768), **weights)
    both = ["cublas_products", "cuda_norms"]
    forms = {f"products and norms, {each}": (both, each) for each in ("fp16", "fp8", "int8")}
    return model, {"products": (both[:1], "fp16"), "norms": (both[1:], "fp16"), **forms}


def convolution(kernel, operator, shape, weight):
    model = build(signature(len(shape), x=shape), f"y = {operator}(x, w)", w=normal(*weight) / 10)
    return model, {kernel: ([kernel], "fp16")}


CASES = {
    "attention": attention,
    "attention, a band of 64": lambda: attention(np.where(abs(AHEAD) <= 64, 0, -np.inf)),
    "attention, a mask that is an input": padded_attention,
    "four feed-forward layers": feed_forward,
    "ConvTranspose3d": partial(
        convolution,
        "cudnn_convolutions",
        "ConvTranspose<strides=[2,2,2]>",
        (1, 128, 32, 32, 32),
        (128, 64, 2, 2, 2),
    ),
    "depthwise Conv1d": partial(
        convolution, "cuda_depthwise", "Conv<group=512, pads=[15,15]>", (8, 512, 1000), (512, 1, 31)
    ),
}


def opened(backend, model, kernels, precision):
    """Return the form's runner with its inputs bound, and the seconds that opening it took."""
    profile = steps.marked(model, "fold_constants", *kernels, precision=precision)
    backend.build(steps.MODEL, {"kernels": "on"}, [profile], steps.ENGINE)
    started = time.perf_counter()
    runner = backend.open(steps.ENGINE, {}, steps.CACHE)
    runner.bind(steps.inputs_for(model))
    return runner, time.perf_counter() - started


def rows_of(backend, name):
    model, forms = CASES[name]()
    runners, open_s, rows = {}, {}, []
    with ExitStack() as stack:
        for form, how in {"one plan": ([], "fp16"), **forms}.items():
            try:
                runner, open_s[form] = opened(backend, model, *how)
                runners[form] = stack.enter_context(closing(runner))
            except RouteFailure as failure:
                rows.append([name, form, failure, "", "", ""])
        outputs = {form: each.infer(steps.inputs_for(model))["y"] for form, each in runners.items()}
        calls = {form: partial(timing.measure, each, WINDOW) for form, each in runners.items()}
        timings = interleaved(calls, 5)
    us = {form: 1000 * statistics.median(t.median_ms for t in own) for form, own in timings.items()}
    for form in runners:
        gain, loss = us["one plan"] / us[form], rel(outputs[form], outputs["one plan"])
        rows.append(
            [name, form, f"{us[form]:.1f}", f"{gain:.2f}×", f"{loss:.4f}", f"{open_s[form]:.1f}"]
        )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--backend", default="tensorrt-rtx")
    arguments = parser.parse_args()
    backend = backends.named(arguments.backend)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows = [row for name in arguments.cases for row in rows_of(backend, name)]
    print_table(["Region", "Form", "µs", "Over one plan", "`rel` to it", "Open s"], rows)


if __name__ == "__main__":
    main()
