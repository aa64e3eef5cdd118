"""The tiny networks of `tune doctor --self-test`. The first has its answers worked out in NumPy."""

from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

from routetune.evaluators.model.tensors import Array

ROW = (8, 16, 16)
_TEXT = """
<ir_version: 8, opset_import: ["": 17]>
self_test (float[batch, 8, 16, 16] x) => (float[batch, 16] y) {
    mixed = Conv(x, filters)
    active = Relu(mixed)
    flat = Flatten(active)
    y = MatMul(flat, head)
}
"""
_BLOCK = """
<ir_version: 9, opset_import: ["": 20]>
block (float[2, 64, 19] x) => (float[2, 19, 64] y)
<int64[4] cut = {2, 19, 6, 32}, int64[3] whole = {2, 19, 64}, float root = {6}> {
    smooth = Conv<group=64, pads=[1, 1]>(x, taps)
    tokens = Transpose<perm=[0, 2, 1]>(smooth)
    normed = LayerNormalization(tokens, gain)
    packed = MatMul(normed, qkv)
    heads = Reshape(packed, cut)
    first = Transpose<perm=[0, 2, 1, 3]>(heads)
    q, k, v = Split<axis=1, num_outputs=3>(first)
    across = Transpose<perm=[0, 1, 3, 2]>(k)
    raw = MatMul(q, across)
    scores = Div(raw, root)
    weights = Softmax<axis=-1>(scores)
    mixed = MatMul(weights, v)
    back = Transpose<perm=[0, 2, 1, 3]>(mixed)
    joined = Reshape(back, whole)
    gate = Gelu(normed)
    y = Mul(gate, joined)
}
"""


def _weights() -> dict[str, Array]:
    random = np.random.default_rng(0)
    return {
        "filters": random.normal(0, 0.35, (16, 8, 1, 1)).astype(np.float32),
        "head": random.normal(0, 0.02, (16 * 16 * 16, 16)).astype(np.float32),
    }


def write_model(path: Path) -> None:
    """Write the network, whose batch size is open."""
    model = onnx.parser.parse_model(_TEXT)
    model.graph.initializer.extend(
        numpy_helper.from_array(values, name) for name, values in _weights().items()
    )
    path.write_bytes(model.SerializeToString())


def write_block(path: Path) -> None:
    """Write a block with a region for cuDNN, for cuBLASLt and for our own kernels."""
    model, random = onnx.parser.parse_model(_BLOCK), np.random.default_rng(0)
    for name, shape in {"taps": (64, 1, 3), "gain": (64,), "qkv": (64, 192)}.items():
        values = random.normal(0, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    path.write_bytes(model.SerializeToString())


def sample(batch: int) -> tuple[Array, Array]:
    """An input, and the right output for it."""
    weights = _weights()
    x = np.random.default_rng(batch).standard_normal((batch, *ROW), np.float32)
    active = np.maximum(np.einsum("oc,nchw->nohw", weights["filters"][:, :, 0, 0], x), 0)
    return x, active.reshape(batch, -1) @ weights["head"]
