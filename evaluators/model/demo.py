"""A small ResNet-18 with seeded weights, as a framework would export it."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from routetune.evaluators.model.tensors import Array

_WIDTHS = (32, 64, 128, 256)
IMAGE = (4, 3, 128, 128)
_CLASSES = 100


class _ResNet:
    """Collects the nodes and weights of the model, layer by layer."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def op(self, op_type: str, *inputs: str, **attributes: object) -> str:
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))  # type: ignore[arg-type]
        return f"{name}_out"

    def weight(self, values: Array) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def conv(self, x: str, before: int, after: int, kernel: int, stride: int) -> str:
        filters = self.random.normal(
            0, (before * kernel**2) ** -0.5, (after, before, kernel, kernel)
        )
        x = self.op("Conv", x, self.weight(filters), strides=[stride] * 2, pads=[kernel // 2] * 4)
        statistics = (self.weight(self.random.normal(mean, 0.1, after)) for mean in (1, 0, 0, 1))
        return self.op("BatchNormalization", x, *statistics)

    def block(self, x: str, before: int, after: int) -> str:
        stride = 1 if before == after else 2
        y = self.conv(self.op("Relu", self.conv(x, before, after, 3, stride)), after, after, 3, 1)
        shortcut = x if before == after else self.conv(x, before, after, 1, stride)
        return self.op("Relu", self.op("Add", y, shortcut))

    def model(self) -> onnx.ModelProto:
        x = self.op("Relu", self.conv("image", IMAGE[1], _WIDTHS[0], 7, 2))
        x = self.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for before, after in zip((_WIDTHS[0], *_WIDTHS), _WIDTHS, strict=False):
            x = self.block(self.block(x, before, after), after, after)
        head = self.random.normal(0, _WIDTHS[-1] ** -0.5, (_WIDTHS[-1], _CLASSES))
        self.op("Gemm", self.op("Flatten", self.op("GlobalAveragePool", x)), self.weight(head))
        self.nodes[-1].output[0] = "logits"
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, IMAGE)
        logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, (IMAGE[0], _CLASSES))
        graph = helper.make_graph(self.nodes, "resnet18", [image], [logits], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def write_demo_model(path: Path) -> None:
    """Write the model that `tune demo` sweeps."""
    path.write_bytes(_ResNet().model().SerializeToString())
