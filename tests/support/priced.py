"""ONNX Runtime on the CPU, with times that follow from the graph and so have no noise."""

from dataclasses import dataclass

import onnx

from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.backends.results import Layer, Timing


def price_ms(node, weights):
    """Padding costs 2. Odd channels cost 8 more with a 3×3 kernel, and nothing with a 1×1."""
    if node.op_type == "Conv":
        _, channels, side, _ = weights[node.input[1]]
        return 9.0 if channels % 8 and side == 3 else 1.0
    return {"Pad": 2.0, "MatMul": 9.0}.get(node.op_type, 0.1)


def layers_of(path):
    graph = onnx.load(path, format="protobuf").graph
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    return [Layer(node.name, price_ms(node, weights), (node.name,)) for node in graph.node]


@dataclass(frozen=True)
class Priced(OnnxRuntime):
    def build(self, model, options, profiles, engine):
        super().build(model, {"fusion": "none"}, profiles, engine)

    def open(self, engine, options, cache):
        runner = super().open(engine, options, cache)
        each_ms = sum(layer.time_ms for layer in layers_of(engine))
        runner.time = lambda calls: Timing([each_ms] * calls, each_ms * calls)
        return runner

    def layers(self, model, options, profiles, inputs, number, scratch):
        return layers_of(model)


def install(setattr):
    from routetune.evaluators import backends

    setattr(backends, "candidates", lambda *request: [Priced("cpu")])
