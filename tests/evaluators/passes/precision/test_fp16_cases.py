"""fp16 on models that trip converters."""

import onnx_ir as ir
import pytest

from support.case_files import gated_inputs, in_fp16, prepared
from support.models import gated, run_truly


@pytest.mark.parametrize("name", ["huge_mask_constant", "if_branches", "loop_body", "masked_mean"])
def test_true_fp16_passes(name):
    path, made = prepared(name)
    model = in_fp16(path, made)
    passes, accuracy = gated(lambda inputs: run_truly(model, inputs), made)
    assert passes
    assert accuracy.loss > 1e-5


def test_fp16_enters_subgraphs_but_spares_resize_scales_and_both_branches_are_gated():
    path, made = prepared("if_branches")
    nodes = {node.op_type: node for node in ir.from_proto(in_fp16(path, made)).graph.all_nodes()}
    assert [nodes["Resize"].inputs[slot].dtype.name for slot in (0, 2)] == ["FLOAT16", "FLOAT"]
    assert nodes["Tile"].outputs[0].dtype.name == "FLOAT16"
    assert {bool(inputs["c"]) for inputs in gated_inputs(made)} == {False, True}
