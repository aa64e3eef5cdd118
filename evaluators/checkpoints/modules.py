"""Saves an `nn.Module` as a program. This runs in the process of the caller, who has PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from routetune.configs import atomic
from routetune.evaluators.checkpoints.contents import PROGRAM, Checkpoint
from routetune.evaluators.errors import ModelError, first_line


def save(module: Any, example_inputs: Any, store: Path) -> Path:
    """Trace the module for inference, and return its file, which is named by its content."""
    arguments, keywords = _call(example_inputs)
    training = {part: part.training for part in module.modules()}
    try:
        module.eval()
        open_sizes = torch.export.ShapesCollection()
        for value in pytree.tree_leaves((arguments, keywords)):
            if torch.is_tensor(value) and value.ndim:
                open_sizes[value] = {0: torch.export.Dim.AUTO}  # Open, if the module allows it.
        program = torch.export.export(module, arguments, keywords, dynamic_shapes=open_sizes)
    except Exception as error:  # The module's own, or one of the tracer's many.
        raise ModelError(
            f"torch.export cannot trace {type(module).__name__} on example_inputs: "
            f"{first_line(error).rstrip('.')}. Check that it runs on them, or export it yourself."
        ) from error
    finally:
        for part, was_training in training.items():
            part.training = was_training
    name = f"module{PROGRAM}"
    with atomic.draft_folder(store / name) as draft:
        torch.export.save(program, draft / name)
        return atomic.keep(draft, Checkpoint.at(draft / name).key()) / name


def _call(example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    is_several = isinstance(example_inputs, tuple | list)
    return tuple(example_inputs) if is_several else (example_inputs,), {}
