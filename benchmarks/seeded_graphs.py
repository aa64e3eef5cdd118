"""Two models with open dimensions and seeded weights, written without PyTorch."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper


class Graph:
    """Lines of ONNX's text form, and their weights."""

    def __init__(self):
        self._lines, self._weights, self._draw = [], [], np.random.default_rng(0)

    def op(self, operator, *inputs):
        self._lines.append(f"t{len(self._lines)} = {operator}({', '.join(inputs)})")
        return f"t{len(self._lines) - 1}"

    def constant(self, value, dtype=np.float32):
        name = f"w{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def normal(self, deviation, *shape):
        return self.constant(deviation * self._draw.standard_normal(shape, np.float32))

    def save(self, signature, output, path):
        body = " ".join([*self._lines, f"output = Identity({output})"])
        header = '<ir_version: 10, opset_import: ["": 17]>'
        model = onnx.parser.parse_model(f"{header} graph {signature} {{ {body} }}")
        model.graph.initializer.extend(self._weights)
        onnx.save(model, path)
        return path


def resnet18(path):
    """With its batch norms folded."""
    g = Graph()

    def conv(x, before, after, size, stride=1):
        weights = g.normal((1.5 / before / size**2) ** 0.5, after, before, size, size)
        operator = f"Conv<strides={[stride] * 2}, pads={[size // 2] * 4}>"
        return g.op(operator, x, weights, g.normal(0.1, after))

    x = g.op("Relu", conv("image", 3, 64, 7, 2))
    x, before = g.op("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>", x), 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // before
        inner = conv(g.op("Relu", conv(x, before, width, 3, stride)), width, width, 3)
        skip = x if stride == 1 else conv(x, before, width, 1, stride)
        x, before = g.op("Relu", g.op("Add", inner, skip)), width
    pooled = g.op("Flatten", g.op("GlobalAveragePool", x))
    logits = g.op("Gemm", pooled, g.normal(0.04, 512, 1000), g.normal(0.1, 1000))
    return g.save("(float[batch,3,224,224] image) => (float[batch,1000] output)", logits, path)


def encoder(path, layers=6, width=384, heads=12):
    """Of MiniLM's size, with a smaller vocabulary. It returns its first token."""
    g = Graph()

    def linear(x, before, after):
        product = g.op("MatMul", x, g.normal(before**-0.5, before, after))
        return g.op("Add", product, g.normal(0.1, after))

    def normed(x, y):
        ones = g.constant(np.ones(width))
        return g.op("LayerNormalization", g.op("Add", x, y), ones, g.normal(0.1, width))

    def by_head(x, order):
        cut = g.constant([0, 0, heads, width // heads], np.int64)
        return g.op(f"Transpose<perm={order}>", g.op("Reshape", linear(x, width, width), cut))

    x = g.op("Gather", g.normal(1, 1000, width), "input_ids")
    mask = g.op("Unsqueeze", g.op("Cast<to=1>", "attention_mask"), g.constant([1, 2], np.int64))
    hidden = g.op("Mul", g.op("Sub", g.constant(1), mask), g.constant(-1e4))
    for _ in range(layers):
        scores = g.op("MatMul", by_head(x, [0, 2, 1, 3]), by_head(x, [0, 2, 3, 1]))
        scaled = g.op("Mul", scores, g.constant((heads / width) ** 0.5))
        weights = g.op("Softmax<axis=-1>", g.op("Add", scaled, hidden))
        mixed = g.op("Transpose<perm=[0,2,1,3]>", g.op("MatMul", weights, by_head(x, [0, 2, 1, 3])))
        joined = g.op("Reshape", mixed, g.constant([0, 0, width], np.int64))
        x = normed(x, linear(joined, width, width))
        x = normed(x, linear(g.op("Relu", linear(x, width, 4 * width)), 4 * width, width))
    first = g.op("Gather<axis=1>", x, g.constant(0, np.int64))
    inputs = "int64[batch,tokens] input_ids, int64[batch,tokens] attention_mask"
    return g.save(f"({inputs}) => (float[batch,{width}] output)", first, path)
