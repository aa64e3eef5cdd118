"""Builds an engine of steps from a model with marked regions. It needs no GPU."""

import hashlib
import math
import tempfile
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from pathlib import Path

import msgspec
import onnx_ir as ir
from onnx_ir.passes import common

from routetune.evaluators.backends.paged import building as paged
from routetune.evaluators.backends.steps.file import Plan, Rung, Steps, Tensor
from routetune.evaluators.backends.steps.memory_plan import plan_memory
from routetune.evaluators.backends.steps.partition import Piece, partition
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels.base import Call
from routetune.evaluators.kernels.calls import AnyCall
from routetune.evaluators.kernels.lowering import Lowering, Unsuited, Weights
from routetune.evaluators.kernels.packing import region as packing
from routetune.evaluators.kernels.packing.layout import Packing
from routetune.evaluators.kernels.pointwise import formula
from routetune.evaluators.kernels.views import ITEM_BYTES
from routetune.evaluators.model import files, normalize
from routetune.evaluators.model.dependencies import operands
from routetune.evaluators.model.graph import constant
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
    plans, weights = _Plans(build_plan, shares_plans), Weights()
    if not packing.is_asked_for(model):
        lowering = Lowering(model, weights)
        if not lowering.calls:
            return None
        return _joined([_rung(model, lowering, plans)], plans, weights)
    packed = packing.packed(model, envelope(profiles))
    models = map(packed.at, packed.rungs)
    rungs = [_rung(each, Lowering(each, weights, packing.MATCHERS), plans) for each in models]
    return _joined(rungs, plans, weights, packed.packing)


def _rung(model: ir.Model, lowering: Lowering, plans: "_Plans") -> Rung:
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


def _joined(
    rungs: list[Rung], plans: "_Plans", weights: Weights, how: Packing | None = None
) -> Steps:
    calls = (step for rung in rungs for step in rung.steps if isinstance(step, Call))
    read = {name for call in calls for name in call.reads}
    return Steps(
        **msgspec.structs.asdict(rungs[-1]),
        plans=plans.built,
        weights={name: array.tobytes() for name, array in weights.items() if name in read},
        smaller=tuple(rungs[:-1]),
        packing=how,
    )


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


class _Plans:
    """Builds each piece. One that computes the same as an earlier one takes that one's plan."""

    def __init__(self, build_plan: Callable[[Path], bytes | memoryview], shares: bool) -> None:
        self.built: list[bytes] = []
        self._build_plan, self._shares = build_plan, shares
        self._firsts: dict[Hashable, tuple[int, list[str]]] = {}

    def add(self, model: ir.Model, piece: Piece) -> Plan:
        graph = ir.convenience.extract(model.graph, piece.reads, piece.writes)
        form, ends = _form(graph)
        key = form if self._shares else len(self.built)
        if key not in self._firsts:
            self._firsts[key] = len(self.built), ends
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "piece.onnx")
                files.save(ir.Model(graph, ir_version=model.ir_version), path)
                self.built.append(bytes(self._build_plan(path)))
        number, names = self._firsts[key]
        return Plan(number, dict(zip(names, ends, strict=True)))


def _form(graph: ir.Graph) -> tuple[Hashable, list[str]]:
    """All that a graph computes, without its names, and its inputs and outputs in order of use."""
    numbers: dict[ir.Value, int] = {}
    facts: list[Hashable] = []
    for node in graph:
        wiring = [numbers.setdefault(v, len(numbers)) for v in (*operands(node), *node.outputs)]
        settings = (
            ir.serde.serialize_attribute(a).SerializeToString() for a in node.attributes.values()
        )
        is_given = (value is not None for value in node.inputs)
        facts.append((node.domain, node.op_type, tuple(wiring), tuple(is_given), *settings))
    for value in numbers:
        array = constant(value)
        content = None if array is None else hashlib.sha256(array.tobytes()).digest()
        facts.append((value.dtype, str(value.shape), content, value.is_graph_output()))
    ends = [str(v.name) for v in numbers if v.is_graph_input() or v.is_graph_output()]
    return tuple(facts), ends
