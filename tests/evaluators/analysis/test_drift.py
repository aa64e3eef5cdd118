from pathlib import Path

import numpy as np
import onnx
import pytest

from routetune.evaluators.analysis import drift, emulation, subgraphs
from routetune.evaluators.analysis.findings import Subject
from routetune.evaluators.analysis.pieces import Cutter
from routetune.evaluators.model import files
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import before_precision, transform
from support import models


def subject_of(model, precision, inputs=None, tf32=False):
    source, options = models.save(model, Path("source.onnx").resolve()), {}
    if inputs:
        np.savez("sample.npz", **inputs)
        options = {"inputs": "sample.npz"}
    workload, recipe = models.workload(source, **options), Recipe(precision=precision)
    paths = source.with_name("model.onnx"), source.with_name("baseline.onnx")
    files.save(transform(source, recipe, workload), paths[0])
    files.save(before_precision(source, recipe, workload), paths[1])
    return Subject(*paths, workload, 0, 0, tf32, source.with_name("values"))


def emulated(subject):
    model = subgraphs.load(subject.model, subject.workload.info)
    rounded = emulation.rounded(model, tf32=subject.tf32)
    return subgraphs.compute(rounded, subject.workload.inputs(0), ["y"], ())["y"]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_the_emulation_rounds_as_onnxs_own_evaluator_does(precision):
    model = models.build(
        "(float[4,64] x) => (float[4,64] y)", "a = Add(x, k) b = Sub(a, k) y = Mul(b, b)", k=50.0
    )
    subject = subject_of(model, precision)
    truly = models.run_truly(onnx.load(subject.model), subject.workload.inputs(0))["y"]
    np.testing.assert_array_equal(emulated(subject), truly)
    assert models.rel(truly, subject.workload.reference(0)["y"]) > 0.005


def test_tf32_keeps_as_many_digits_as_fp16_at_any_size():
    model = models.build("(float[4,8] x) => (float[4,8] y)", "y = MatMul(x, w)", w=np.eye(8))
    x = models.normal(4, 8)
    subject = subject_of(model, "fp32", {"x": x * 2**40}, tf32=True)
    np.testing.assert_array_equal(emulated(subject) / 2**40, x.astype("float16"))


def test_an_overflow_is_found_where_it_happens_and_not_where_it_shows():
    model, inputs = models.layernorm_overflow()
    first = drift.follow(subject_of(model, "fp16", inputs), "y").first
    assert (first.node.name, first.overflows) == ("square", True)
    assert first.largest > 65504 and first.before < 0.01


def test_an_error_that_dies_out_is_not_the_first_place():
    model = models.build(
        "(float[4,64] x) => (float[4,64] y)",
        """huge = Mul(x, far) huger = Mul(huge, far) sign = Tanh(huger)
        up = Add(sign, x) high = Add(up, far) y = Sub(high, far)""",
        far=1000.0,
    )
    assert drift.follow(subject_of(model, "fp16"), "y").first.node.name == "high"


def test_every_step_can_be_cut_out_around_branches_sequences_and_shapes():
    model = models.build(
        "(float[batch,8] x, int64[batch] ids) => (float[batch,8] y, int64[batch,2] best)",
        """rows = Gather(table, ids) a = Add(x, rows) list = SplitToSequence<axis=1>(a)
        column = SequenceAt(list, zero) b = Mul(a, column) size = Shape(a) c = Reshape(b, size)
        top, best = TopK(c, two) peak = ReduceMax<keepdims=0>(top) high = Greater(peak, limit)
        y = If(high) <then_branch = yes () => (float[batch,8] p) { p = Add(a, c) },
                      else_branch = no () => (float[batch,8] q) { q = Neg(b) }>""",
        table=models.normal(10, 8),
        zero=0,
        two=[2],
        limit=0.0,
    )
    inputs = {"x": models.normal(3, 8), "ids": np.array([1, 5, 9])}
    cutter = Cutter(subject_of(model, "fp16", inputs))
    singles = [(number,) for number in range(len(cutter.steps.all))]
    assert len(singles) == 9
    cutter.record(singles, mark_all=False)
    for single in singles:
        piece = cutter.cut(single, Path(str(single[0])), mark_all=False)
        onnx.checker.check_model(piece.model, full_check=True)
        outputs = models.run(onnx.load(piece.model), dict(np.load(piece.inputs)))
        for name, right in np.load(piece.reference).items():
            np.testing.assert_allclose(outputs[name], right, rtol=0.01, atol=0.01)
            assert piece.rounding[name].error < 0.01
