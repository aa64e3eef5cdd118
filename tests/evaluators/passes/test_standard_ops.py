"""ONNX Runtime's own operators, written as standard ones, compute what its kernels do."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes import sites
from routetune.evaluators.passes.base import Context
from support import models
from support.models import normal

X = normal(2, 3, 64)
ANGLES = normal(20, 8)
TABLES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
SHORT_TABLES = {name: table[:, :4].copy() for name, table in TABLES.items()}
NORM = {"gain": normal(64), "shift": normal(64, seed=1), "bias": normal(64, seed=2)}
PLACES = np.array([[4, 5, 6], [0, 1, 2]])


def packed(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def group_query(attributes="", tokens=1, past=5, rows=2, is_packed=False):
    inputs = {
        "q": normal(rows, tokens, 128 if is_packed else 64),
        **({} if is_packed else {n: normal(rows, tokens, 32, seed=ord(n)) for n in "kv"}),
        **{name: normal(rows, 2, past, 16, seed=ord(name[1])) for name in ("pk", "pv")},
        "last": np.full(rows, past + tokens - 1, np.int32),
    }
    operands = 'q, "", ""' if is_packed else "q, k, v"
    tables = ", cos, sin" if "do_rotary" in attributes else ""
    node = f"GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>"
    call = f"y, keys, values = {node}({operands}, pk, pv, last, total{tables})"
    return call, inputs, {"total": np.int32(past + tokens), **(TABLES if tables else {})}


QKV = {name: normal(2, 3, 64, seed=ord(name)) for name in "qkv"}
CASES = {
    "a step": group_query(),
    "a prompt": group_query(", do_rotary=1", tokens=4, past=0),
    "more of a prompt": group_query(", do_rotary=1, rotary_interleaved=1", tokens=3, rows=1),
    "packed": group_query(", do_rotary=1, scale=0.1, softcap=2.0", is_packed=True),
    "a window": group_query(", local_window_size=3", tokens=6, past=0),
    "heads": (
        "y = MultiHeadAttention<num_heads=4>(q, k, v, b, mask)",
        QKV | {"mask": np.int32([[1, 1, 0], [1, 1, 1]])},
        {"b": normal(192)},
    ),
    "heads with a cache": (
        'y, keys, values = MultiHeadAttention<num_heads=4, unidirectional=1>(q, k, v, "", "", '
        "added, pk, pv)",
        QKV | {"added": normal(2, 4, 3, 5), "pk": normal(2, 4, 2, 16), "pv": -normal(2, 4, 2, 16)},
        {},
    ),
    "rotary": ("y = RotaryEmbedding<num_heads=0>(x, p, cos, sin)", {"x": X, "p": PLACES}, TABLES),
    "rotary from an offset": (
        "y = RotaryEmbedding<interleaved=1>(x, p, cos, sin)",
        {"x": normal(2, 4, 3, 16), "p": np.array([7])},
        TABLES,
    ),
    "partly rotary": (
        "y = RotaryEmbedding<num_heads=4, rotary_embedding_dim=8>(x, p, cos, sin)",
        {"x": X, "p": PLACES},
        SHORT_TABLES,
    ),
    "norm": (
        'y, "", "", sum = SkipLayerNormalization<epsilon=0.1>(x, r, gain, shift, bias)',
        {"x": X, "r": QKV["q"]},
        NORM,
    ),
    "rms": ("y = SkipSimplifiedLayerNormalization(x, x, gain, bias)", {"x": X}, NORM),
    "fast gelu": ("y = FastGelu(x, bias)", {"x": X}, NORM),
    "gelu": ("y = BiasGelu(x, bias)", {"x": X}, NORM),
    "4 bits": (
        "y = MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, w, scales, zeros)",
        {"x": normal(2, 40)},
        {"w": packed(6, 3, 8), "scales": normal(18), "zeros": packed(12)},
    ),
    "8 bits": (
        'y = MatMulNBits<K=64, N=6, bits=8, block_size=32>(x, w, scales, "", "", b)',
        {"x": X},
        {"w": packed(6, 2, 32), "scales": normal(6, 2), "b": normal(6)},
    ),
}


def built(call, inputs, weights, opset=17):
    types = {"float32": "float", "int32": "int32", "int64": "int64"}
    taken = (models.tensor(name, x.shape, types[x.dtype.name]) for name, x in inputs.items())
    names = [name for name in call.partition(" = ")[0].split(", ") if name != '""']
    signature = f"({', '.join(taken)}) => ({', '.join(f'float[] {name}' for name in names)})"
    model = models.build(signature, call.replace(" = ", " = custom.", 1), opset, **weights)
    model.opset_import[1].domain = model.graph.node[0].domain = "com.microsoft"
    return model


def lowered(model, inputs):
    shapes = {name: value.shape for name, value in inputs.items()}
    profile = Profile(shapes, shapes, shapes)
    return ir.to_proto(sites.apply(ir.from_proto(model), ["standard_ops"], Context(profile)))


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("name", CASES)
def test_each_computes_the_same(name, opset):
    call, inputs, weights = CASES[name]
    expected = models.run(model := built(call, inputs, weights, opset), inputs)
    standard = lowered(model, inputs)
    assert {node.domain for node in standard.graph.node} == {""}
    for output, found in models.run(standard, inputs).items():
        assert models.rel(found, expected[output]) < 1e-5


@pytest.mark.parametrize("position", [-1, len(ANGLES)])
def test_a_position_outside_the_tables_is_still_an_error(position):
    call, inputs, weights = CASES["rotary"]
    model = built(call, inputs, weights)
    inputs = {**inputs, "p": np.where(PLACES == 5, position, PLACES)}
    for each in (model, lowered(model, inputs)):
        with pytest.raises(Exception, match="out of (range|data bounds)"):
            models.run(each, inputs)


def test_a_step_goes_into_the_middle_of_a_padded_cache():
    call, inputs, weights = group_query(", do_rotary=1")
    inputs["last"][1] = 2
    expected = models.run(model := built(call, inputs, weights), inputs)
    found = models.run(lowered(model, inputs), inputs)
    assert models.rel(found["y"], expected["y"]) < 1e-5
    assert models.rel(found["keys"][:, :, :3], expected["keys"][:, :, :3]) < 1e-5


def test_several_tokens_follow_the_real_ones_in_a_padded_cache():
    call, inputs, weights = group_query(", do_rotary=1", tokens=2)
    inputs["last"][1] = 3
    found = models.run(lowered(built(call, inputs, weights), inputs), inputs)
    for row, past in enumerate((5, 2)):  # ONNX Runtime takes such a call one row at a time.
        alone = {name: array[row : row + 1] for name, array in inputs.items()}
        alone |= {name: alone[name][:, :, :past].copy() for name in ("pk", "pv")}
        expected = models.run(built(call, alone, weights | {"total": np.int32(past + 2)}), alone)
        assert models.rel(found["y"][row], expected["y"][0]) < 1e-5
        assert models.rel(found["keys"][row, :, : past + 2], expected["keys"][0]) < 1e-5


def test_a_feature_with_no_counterpart_leaves_the_node():
    call, inputs, weights = group_query(", smooth_softmax=1")
    assert models.operators(lowered(built(call, inputs, weights), inputs)) == [
        "GroupQueryAttention"
    ]


def test_tensorrt_builds_it():
    pytest.importorskip("tensorrt_rtx")
    call, inputs, weights = CASES["packed"]
    onnx.save(lowered(built(call, inputs, weights), inputs), "m.onnx")
    TensorRT("tensorrt-rtx", "cuda:0").build(Path("m.onnx"), {}, [], plan := Path("m.plan"))
    assert plan.read_bytes()
