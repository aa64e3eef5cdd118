"""What the gate sees of models with tiny, discrete or ragged outputs."""

from pathlib import Path

from routetune.evaluators.gate.warnings import weak_spots
from support import cases, models
from support.case_files import in_fp16, prepared
from support.models import gated, run, run_truly


def test_zeros_fail_the_default_gate_and_a_threshold_that_they_pass_draws_a_warning():
    made = prepared("tiny_probabilities")[1]
    assert not gated(lambda inputs: {"y": inputs["x"] * 0}, made)[0]
    assert weak_spots(made, models.criteria(made)) == []
    (warning,) = weak_spots(made, models.criteria(made, metric="lInf"))
    assert "An all-zero 'y' would pass lInf < 0.01" in warning


def test_indices_and_bools_compare_exactly():
    path, made = prepared("discrete_outputs")
    reference, model = made.reference(0), in_fp16(path, made)
    assert (reference["idx"].tolist(), int(reference["next_id"][0])) == ([[2, 1]], 2**53 + 1)
    assert "'idx' differs" in gated(lambda inputs: run_truly(model, inputs), made)[1].fault
    assert not gated(lambda inputs: reference | {"next_id": inputs["id"]}, made)[0]


def test_another_number_of_boxes_is_inaccurate_and_none_verifies_nothing():
    made, stricter = prepared("nms")[1], cases.nms(0.2501)
    assert "shape 1x3, not 2x3" in gated(lambda inputs: run(stricter, inputs), made)[1].fault
    empty = models.workload(models.save(cases.nms(99.0), Path("none.onnx").absolute()))
    assert "nothing was verified" in weak_spots(empty, models.criteria(empty))[0]
