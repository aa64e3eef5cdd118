"""The tiny network of `tune doctor --self-test`, with its answers worked out in NumPy."""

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


def sample(batch: int) -> tuple[Array, Array]:
    """An input, and the right output for it."""
    weights = _weights()
    x = np.random.default_rng(batch).standard_normal((batch, *ROW), np.float32)
    active = np.maximum(np.einsum("oc,nchw->nohw", weights["filters"][:, :, 0, 0], x), 0)
    return x, active.reshape(batch, -1) @ weights["head"]
