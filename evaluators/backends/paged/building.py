"""Builds the steps of a model that `paged_decoder` matched. It needs no GPU, and no TensorRT."""

import hashlib
from typing import Any

import msgspec
import numpy as np
import onnx_ir as ir

from routetune.evaluators.backends.steps.file import Rung, Steps, Tensor
from routetune.evaluators.backends.steps.memory_plan import plan_memory
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.lowering import Unsuited
from routetune.evaluators.kernels.paged import stack
from routetune.evaluators.kernels.paged.call import LOGITS
from routetune.evaluators.kernels.paged.probing import Probes
from routetune.evaluators.kernels.paged.region import CONTEXT
from routetune.evaluators.kernels.paged.schedule import Schedule
from routetune.evaluators.kernels.views import FP16, ITEM_BYTES, View
from routetune.evaluators.model import symbols
from routetune.evaluators.model.tensors import Array

ROWS = 1, 2, 4, 8, 16, 32, 64
"""The sizes of a step in which each request has one token."""
TOKENS = 16, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048 + 64
"""The sizes of one with prompts. Past the last, answers would wait longer for no gain in rate."""


def is_asked_for(model: ir.Model) -> bool:
    return CONTEXT in model.metadata_props


def build(model: ir.Model) -> Steps:
    """A rung for each size of step."""
    symbols.annotate(model)
    try:
        found = stack.read(model.graph)
    except Unsuited:
        raise RouteFailure("another rewrite hides the blocks of paged_decoder. Drop it") from None
    buffers = _Buffers()
    schedule = Schedule(found, Probes(model, int(model.metadata_props[CONTEXT])), buffers)
    inputs = [schedule.inputs(rows, rows, has_prompts=False) for rows in ROWS]
    inputs += [schedule.inputs(each, min(each, ROWS[-1]), has_prompts=True) for each in TOKENS]
    *smaller, largest = (_rung(schedule, each, buffers) for each in inputs)
    return Steps(
        **msgspec.structs.asdict(largest),
        plans=[],
        weights=buffers.weights,
        smaller=tuple(smaller),
        decoder=schedule.form,
    )


def _rung(schedule: Schedule, inputs: dict[str, View], buffers: "_Buffers") -> Rung:
    buffers.sizes.clear()
    calls, logits = schedule.calls(inputs)
    tensors = {name: Tensor(each.shape, each.dtype) for name, each in inputs.items()}
    outputs = {LOGITS: Tensor(logits.shape, logits.dtype)}
    return Rung(tensors, outputs, list(calls), *plan_memory(calls, buffers.sizes))


class _Buffers:
    """The weights of all rungs, where equal ones are stored once, and the memory of one rung."""

    def __init__(self) -> None:
        self.weights: dict[str, bytes] = {}
        self.sizes: dict[str, int] = {}
        self._seen: dict[int, tuple[Array, View]] = {}
        """Each array is kept, so that no other gets its id."""

    def constant(self, array: Array, dtype: Any = FP16) -> View:
        if id(array) not in self._seen:
            content = np.asarray(array, dtype).tobytes()
            name = hashlib.sha256(content).hexdigest()[:32]
            self.weights.setdefault(name, content)
            self._seen[id(array)] = array, View.dense(name, np.dtype(dtype).name, array.shape)
        return self._seen[id(array)][1]

    def temporary(self, dtype: str, *shape: int) -> View:
        view = View.dense(str(len(self.sizes)), dtype, shape)
        self.sizes[view.buffer] = view.size * ITEM_BYTES[dtype]
        return view
