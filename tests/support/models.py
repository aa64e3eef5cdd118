"""Tiny models, written in ONNX's text form."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from routetune.configs.settings import make_settings
from routetune.evaluators import tasks
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate import verdict
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.preparation import prepare
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.tasks.inspection import inspect


def build(signature, body, opset=17, **weights):
    """Python floats become float32, and Python integers int64."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "custom": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {signature} {{ {body} }}")
    if "custom." not in body:
        del model.opset_import[1]
    for name, value in weights.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def tensor(name, shape, dtype="float"):
    return f"{dtype}[{','.join(map(str, shape))}] {name}" if len(shape) else f"{dtype} {name}"


def signature(rank, **inputs):
    """Float inputs, and one output `y` of which only the rank is known."""
    listed = ", ".join(tensor(name, shape) for name, shape in inputs.items())
    return f"({listed}) => ({tensor('y', '?' * rank)})"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def save(model, path):
    path.write_bytes(model.SerializeToString())
    return path


def run(model, inputs):
    return Reference(model.SerializeToString()).run(inputs)


def run_truly(model, inputs):
    """ONNX's own evaluator computes in the types that the model names. A CPU runtime does not."""
    evaluator = ReferenceEvaluator(model)
    with np.errstate(all="ignore"):
        return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))


def rel(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected)


def operators(model):
    return [node.op_type for node in model.graph.node]


def workload(path, **options):
    settings = make_settings(None, {"model": path, **options})
    made = Workload(path.with_suffix(".workload"), inspect(settings))
    prepare(settings, made)
    return made


def criteria(made, **options):
    return Criteria.of(make_settings(None, options), made.info)


def gated(run, made, **options):
    """Whether a function of the inputs passes the gate, and its accuracy."""
    rules = criteria(made, **options)
    task = tasks.over_function(lambda inputs, profile: run(inputs), made)
    accuracy = verdict.check(task, made, rules, calibrated=False)
    return rules.passes(accuracy), accuracy


def mlp(batch=4, seed=0):
    return build(
        f"(float[{batch},32] x) => (float[{batch},8] y)",
        "a = MatMul(x, w) b = Add(a, bias) c = Relu(b) y = MatMul(c, v)",
        w=normal(32, 64, seed=seed) / 6,
        bias=normal(64),
        v=normal(64, 8) / 8,
    )


def convnet(batch=2):
    return build(
        f"(float[{batch},3,16,16] x) => (float[{batch},8,1,1] y)",
        """a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)
        b = BatchNormalization(a, gain, shift, shift, variance)
        c = HardSwish(b) d = Conv(c, v) y = GlobalAveragePool(d)""",
        w=normal(8, 3, 3, 3) / 5,
        gain=normal(8, seed=1),
        shift=normal(8),
        variance=np.full(8, 2.0),
        v=normal(8, 8, 1, 1),
    )


LAYER_NORM = """
    mean = ReduceMean<axes=[-1]>(x) centred = Sub(x, mean) square = Pow(centred, two)
    variance = ReduceMean<axes=[-1]>(square) safe = Add(variance, epsilon) root = Sqrt(safe)
    normed = Div(centred, root)
"""


def layernorm_overflow():
    """With its sample, the squares pass fp16's largest value."""
    model = build(
        "(float[4,64] x) => (float[4,64] y)",
        LAYER_NORM + "y = MatMul(normed, w)",
        two=2.0,
        epsilon=1e-5,
        w=normal(64, 64) / 8,
    )
    x = normal(4, 64)
    x[..., 0] = 400
    return model, {"x": x}
