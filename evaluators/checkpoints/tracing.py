"""Calls PyTorch's exporter, and spares it work that does not change its result."""

import gc
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from onnxscript.rewriter.rules.common import slice_split_rule


def exported(*arguments: Any, **options: Any) -> "torch.onnx.ONNXProgram":
    """As `torch.onnx.export`."""
    try_rewrite = slice_split_rule.try_rewrite

    # This rule walks the whole graph at each node, which takes minutes in a deep decoder.
    def at_its_slices(model: Any, graph: Any, node: Any, **rest: Any) -> Any:
        can_match = node.op_type == "Slice" and len(node.inputs) == 4
        return try_rewrite(model, graph, node, **rest) if can_match else None

    with ExitStack() as spared:
        spared.enter_context(patch.object(slice_split_rule, "try_rewrite", at_its_slices))
        # Nearly all that tracing makes lasts, so the collector would scan it again and again.
        spared.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(1_000_000)
        return torch.onnx.export(*arguments, **options, dynamo=True, verbose=False)
