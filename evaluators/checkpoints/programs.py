"""Programs that `torch.export.save` wrote."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from routetune.evaluators.checkpoints import subject, tracing
from routetune.evaluators.checkpoints.contents import EXAMPLE_SHAPES, MODEL
from routetune.evaluators.checkpoints.subject import Case
from routetune.evaluators.errors import ModelError


def write(path: Path, target: Path) -> Case:
    """Export the program into the folder. Return its example, with PyTorch's answer."""
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"  # Or it unpickles whatever needs that.
    program = move_to_device_pass(torch.export.load(path), "cpu")
    if program.example_inputs is None:
        raise ModelError(f"{path} has no example inputs to check an export by. Save it with them.")
    arguments, keywords = pytree.tree_map_only(
        torch.Tensor, torch.Tensor.cpu, program.example_inputs
    )
    given = zip(
        program.graph_signature.user_inputs, pytree.tree_leaves((arguments, keywords)), strict=True
    )
    inputs = {name: value.numpy().copy() for name, value in given if torch.is_tensor(value)}
    outputs = _by_name(program.module()(*arguments, **keywords))
    exported = tracing.exported(program, output_names=list(outputs), opset_version=subject.OPSET)
    _name_the_batch(exported.model.graph)
    subject.save(exported, target / MODEL)
    shapes = {name: value.shape for name, value in inputs.items()}
    (target / EXAMPLE_SHAPES).write_text(json.dumps(shapes), "utf-8")
    return Case(inputs, outputs)


def _by_name(answer: Any) -> dict[str, Any]:
    """A flat dictionary's tensors keep their keys. Others are numbered."""
    tensors = [each.numpy() for each in pytree.tree_leaves(answer) if torch.is_tensor(each)]
    if isinstance(answer, Mapping) and all(map(torch.is_tensor, answer.values())):
        return dict(zip(map(str, answer), tensors, strict=True))
    if len(tensors) == 1:
        return {"output": tensors[0]}
    return {f"output_{number}": value for number, value in enumerate(tensors)}


def _name_the_batch(graph: Any) -> None:
    """PyTorch calls an open dimension something like s77, which is no name for --dim."""
    firsts = (value.shape[0] for value in graph.inputs if value.shape)
    symbol = next((dim for dim in firsts if not isinstance(dim, int)), None)
    if symbol is None:
        return
    made = (value for node in graph.all_nodes() for value in node.outputs)
    for value in (*graph.inputs, *made):
        if value.shape is not None:
            value.shape = type(value.shape)("batch" if d == symbol else d for d in value.shape)
