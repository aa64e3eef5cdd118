"""ONNX Runtime on the CPU, with one fusion that is wrong."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import graph
from support import models


@dataclass(frozen=True)
class Miscompiling(OnnxRuntime):
    """It fuses a chain of operators, unless a tensor within it is an output or has another reader.

    The fused kernel's results are 5% too large.
    """

    chain: tuple[str, ...] = ("LayerNormalization", "Transpose", "MatMul")
    only_with_ranges: bool = False
    refuses_ending_in: str = ""

    def build(self, model, options, profiles, engine):
        loaded = ir.load(model, "protobuf")
        if any(graph.producer(value, self.refuses_ending_in) for value in loaded.graph.outputs):
            raise RouteFailure("the runtime said no")
        has_ranges = any(not profile.is_one_point for profile in profiles)
        for node in list(loaded.graph):
            if self._ends_the_chain(node) and (has_ranges or not self.only_with_ranges):
                writer, source = graph.Writer(node, "fault"), node.inputs[0]
                gain = writer.op("CastLike", writer.constant(np.float32(1.05)), source)
                node.replace_input_with(0, writer.op("Mul", source, gain))
        with tempfile.TemporaryDirectory() as folder:
            ir.save(loaded, Path(folder, "model.onnx"))
            super().build(Path(folder, "model.onnx"), options, profiles, engine)

    def _ends_the_chain(self, node):
        if node.op_type != self.chain[-1]:
            return False
        for operator in reversed(self.chain[:-1]):
            node = graph.sole_producer(node.inputs[0], operator)
            if node is None:
                return False
        return True


def install(setattr, **faults):
    from routetune.evaluators import backends

    setattr(backends, "candidates", lambda *request: [Miscompiling("cpu", **faults)])


def blocks(count, faulty, batch=2):
    """Residual blocks. Those numbered in `faulty` have the chain, with a bystander amid it."""
    lines, weights, value = [], {}, "x"
    for n in range(count):
        lines += [f"norm{n} = LayerNormalization({value}, gain)", f"side{n} = Tanh({value})"]
        middle = "Transpose<perm=[0,2,1]>" if n in faulty else "Relu"
        lines += [f"middle{n} = {middle}(norm{n})", f"product{n} = MatMul(middle{n}, w{n})"]
        lines += [f"size{n} = Shape({value})", f"same{n} = Reshape(product{n}, size{n})"]
        lines.append(f"sum{n} = Add(same{n}, side{n})")
        weights[f"w{n}"], value = models.normal(16, 16, seed=n) / 4, f"sum{n}"
    return models.build(
        f"(float[{batch},16,16] x) => (float[{batch},16,16] y)",
        " ".join([*lines, f"y = Softsign({value})"]),
        gain=np.ones(16),
        **weights,
    )
