"""Sparse weights, maps and empty inputs."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper, numpy_helper

from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import files
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from support import models
from support.models import build, normal, run, save

X = {"x": normal(4, 32)}
DENSE = np.where(normal(32, 8, seed=1) > 0.5, normal(32, 8), 0).astype(np.float32)
FORM = "(float[4,32] x) => (float[4,8] y)"


def sparse(indices=None, shape=DENSE.shape):
    values = numpy_helper.from_array(DENSE[DENSE != 0], "w")
    indices = np.flatnonzero(DENSE) if indices is None else indices
    return helper.make_sparse_tensor(values, numpy_helper.from_array(indices, "at"), shape)


def as_initializer(weight):
    model = build(FORM, "y = MatMul(x, w)")
    model.graph.sparse_initializer.append(weight)
    return model


def as_constant(weight):
    model = build(FORM, "y = MatMul(x, w)")
    model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=weight))
    return model


def in_a_branch(weight):
    model = build(
        FORM,
        """y = If(c) <then_branch = yes () => (float[4,8] t) { t = MatMul(x, w) },
            else_branch = no () => (float[4,8] e) { e = MatMul(x, v) }>""",
        c=True,
        v=normal(32, 8),
    )
    model.graph.node[0].attribute[0].g.sparse_initializer.append(weight)
    return model


def written(model):
    return save(model, Path("m.onnx").absolute())


@pytest.mark.parametrize("place", [as_initializer, as_constant, in_a_branch])
@pytest.mark.parametrize("indices", [np.flatnonzero(DENSE), np.argwhere(DENSE)])
def test_a_sparse_weight_is_read_wherever_it_is_and_however_it_is_indexed(place, indices):
    model = files.load(written(place(sparse(indices))))
    assert files.had_sparse_weights(model)
    assert models.rel(run(ir.to_proto(model), X)["y"], X["x"] @ DENSE) < 1e-6


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8", "int8-weights"])
def test_every_route_applies_to_a_sparse_weight(precision):
    path = written(as_initializer(sparse()))
    made = models.workload(path)
    model = ir.to_proto(transform(path, Recipe(precision=precision, cpu=True), made))
    assert made.info.needs_clean_copy
    assert models.rel(run(model, X)["y"], X["x"] @ DENSE) < 0.05


def test_tensorrt_builds_the_default_route_of_a_sparse_weight():
    pytest.importorskip("tensorrt_rtx")
    path = written(as_initializer(sparse()))
    made = models.workload(path)
    files.save(transform(path, Recipe(), made), Path("copy.onnx"))
    TensorRT("tensorrt-rtx", "cuda:0").build(
        Path("copy.onnx"), {}, made.info.profiles, Path("plan")
    )
    assert Path("plan").read_bytes()


@pytest.mark.parametrize(
    "weight", [sparse(np.flatnonzero(DENSE) + 256), sparse(shape=(1 << 20, 1 << 20))]
)
def test_a_sparse_weight_that_cannot_be_written_out_is_named(weight):
    with pytest.raises(ModelError, match="sparse weight 'w'"):
        files.load(written(as_initializer(weight)))


def map_type():
    return helper.make_map_type_proto(
        TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )


@pytest.mark.parametrize("kind", [helper.make_sequence_type_proto(map_type()), onnx.TypeProto()])
def test_zipmap_is_refused_by_name_with_the_option_that_removes_it(kind):
    model = models.mlp()
    node = helper.make_node(
        "ZipMap", ["y"], ["p"], domain="ai.onnx.ml", classlabels_int64s=range(8)
    )
    model.graph.node.append(node)
    model.graph.output.append(helper.make_value_info("p", kind))
    with pytest.raises(ModelError, match=r"output 'p' .* ZipMap.*zipmap=False"):
        files.load(written(model))


def test_a_map_is_refused_as_an_input_but_not_as_a_leftover_declaration():
    model = models.mlp()
    model.graph.value_info.append(helper.make_value_info("cut off", map_type()))
    assert len(files.load(written(model)).graph) == 4
    model.graph.input.append(helper.make_value_info("features", map_type()))
    with pytest.raises(ModelError, match="input 'features' holds a map"):
        files.load(written(model))


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        ("float[0,32] x", {}, r"Dimension 0 of the input 'x' \(0x32\) is fixed at 0"),
        ("float[0,32] x", {"shapes": "x:4x32"}, "is fixed at 0"),
        ("float[0,32] x, float[3] other", {}, "is fixed at 0"),
        ("float[4,0] x, float other", {}, "Dimension 1 of the input 'x'"),
        ("float[N,32] x", {"dim": "N=0"}, "timed at 0x32, which is empty"),
    ],
)
def test_a_model_is_not_tuned_on_empty_tensors(inputs, options, cause):
    path = written(build(f"({inputs}) => (float[?,?] y)", "y = Relu(x)"))
    with pytest.raises(ModelError, match=cause):
        models.workload(path, **options)


def test_an_empty_past_beside_real_data_is_meant():
    form = "(float[1,0,8] past, float[1,4,8] x) => (float[1,4,8] y)"
    made = models.workload(written(build(form, "y = Concat<axis=1>(past, x)")))
    assert made.reference(0)["y"].shape == (1, 4, 8)
