"""Builds an engine of steps from a model with marked regions. It needs no GPU."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
import onnx_ir as ir
from onnx_ir.passes import common

from routetune.evaluators.backends.paged import building as paged
from routetune.evaluators.backends.steps.file import Plan, Rung, Steps, Tensor
from routetune.evaluators.backends.steps.memory_plan import plan_memory
from routetune.evaluators.backends.steps.partition import Piece, partition
from routetune.evaluators.backends.steps.plans import Plans
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.calls import AnyCall
from routetune.evaluators.kernels.lowering import Lowering, Unsuited, Weights
from routetune.evaluators.kernels.packing import region as packing
from routetune.evaluators.kernels.packing.layout import Packing
from routetune.evaluators.kernels.pointwise import formula
from routetune.evaluators.kernels.views import ITEM_BYTES
from routetune.evaluators.model import files, normalize
from routetune.evaluators.model.specs import Profile, envelope


def build(
    path: Path,
    profiles: Sequence[Profile],
    build_plan: Callable[[Path], bytes | memoryview],
    *,
    shares_plans: bool = True,
) -> Steps | None:
    """None if no region goes to a kernel."""
    model = _load(path, profiles[0].opt if profiles else ())
    if paged.is_asked_for(model):
        return paged.build(model)
    weights = Weights()
    plans = Plans(build_plan, weights, shares=shares_plans)
    if not packing.is_asked_for(model):
        lowering = Lowering(model, weights)
        if not lowering.calls:
            return None
        return _joined([_rung(model, lowering, plans)], plans, weights)
    packed = packing.packed(model, envelope(profiles))
    models = map(packed.at, packed.rungs)
    rungs = [_rung(each, Lowering(each, weights, packing.MATCHERS), plans) for each in models]
    return _joined(rungs, plans, weights, packed.packing)


def _rung(model: ir.Model, lowering: Lowering, plans: Plans) -> Rung:
    graph = model.graph
    graph.sort()
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    cut = partition(graph, lowering)
    order = [each for step in cut for each in _as_calls(step, values, lowering.weights)]
    inputs, outputs = (
        {str(v.name): _tensor(v) for v in own} for own in (graph.inputs, graph.outputs)
    )
    sizes = {
        name: each.size * ITEM_BYTES[each.dtype] for name, each in lowering.temporaries.items()
    }
    written = [name for step in order for name in step.writes if name not in outputs]
    sizes = {name: sizes.get(name) or _size_bytes(values[name]) for name in written}
    steps = [plans.add(model, step) if isinstance(step, Piece) else step for step in order]
    return Rung(inputs, outputs, steps, *plan_memory(order, sizes))


def _as_calls(
    step: Piece | AnyCall, values: Mapping[str, ir.Value], weights: Weights
) -> Sequence[Piece | AnyCall]:
    """A pointwise piece needs no plan, which would be slow to compile and hold much memory."""
    if not isinstance(step, Piece):
        return [step]
    try:
        return [
            formula.call_for(values[name], [*step.reads, *step.writes[:number]], weights)
            for number, name in enumerate(step.writes)
        ]
    except Unsuited:
        return [step]


def _joined(rungs: list[Rung], plans: Plans, weights: Weights, how: Packing | None = None) -> Steps:
    read = {name for rung in rungs for step in rung.steps for name in _buffers(step)}
    return Steps(
        **msgspec.structs.asdict(rungs[-1]),
        plans=plans.built,
        weights={name: array.tobytes() for name, array in weights.items() if name in read},
        smaller=tuple(rungs[:-1]),
        packing=how,
    )


def _buffers(step: Plan | AnyCall) -> Iterable[str]:
    return step.buffers.values() if isinstance(step, Plan) else step.reads


def _load(path: Path, required: Collection[str]) -> ir.Model:
    """Inputs in `required` lose their defaults."""
    model = files.load(path)
    for value in model.graph.inputs:
        if value.name in required and value.is_initializer():
            del model.graph.initializers[str(value.name)]
            value.const_value = None
    normalize.standardize(model)
    # Exporters write each block's mask again, which would then be computed and held for each.
    common.DeduplicateInitializersPass()(model)
    common.CommonSubexpressionEliminationPass()(model)
    normalize.infer_shapes(model)
    return model


def _tensor(value: ir.Value) -> Tensor:
    is_tensor = isinstance(value.type, ir.TensorType)
    if not is_tensor or value.dtype is None or value.shape is None or not value.shape.is_static():
        raise RouteFailure(f"kernels need '{value.name}' to be a tensor of one known shape")
    return Tensor(value.shape.numpy(), value.dtype.numpy().name)


def _size_bytes(value: ir.Value) -> int:
    shape = _tensor(value).shape
    assert value.dtype is not None
    return math.ceil(math.prod(shape) * value.dtype.itemsize)
