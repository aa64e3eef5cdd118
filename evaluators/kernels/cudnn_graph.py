"""One operation as a cuDNN graph. Its plan takes up to a second to build, and is stored."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.kernels import libraries
from routetune.evaluators.kernels.base import Device, Launch, Place
from routetune.evaluators.kernels.views import FP16, View

cudnn = libraries.cudnn()
_TYPES = {FP16: cudnn.data_type.HALF, "int32": cudnn.data_type.INT32}


@dataclass(frozen=True)
class Graph:
    """Its tensors are numbered from 1, which is how a stored plan finds them."""

    operation: str
    """A method of `pygraph`. The next two are its arguments."""
    inputs: Mapping[str, View]
    options: Mapping[str, Hashable]
    out: View
    scratch: View
    offsets: Mapping[str, View] = field(default_factory=dict)
    """For ragged tensors, by an input's name or "out": the element at which each row starts."""
    then: Sequence[tuple[str, View | None]] = ()
    """The methods that are applied to its result in turn, each with any other operand."""

    def prepare(self, device: Device, place: Place, most_plans: int = 1) -> Launch:
        """Return what runs the fastest of the first plans. Repeated blocks share one."""
        layouts = ((view.shape, view.strides) for view in self._tensors.values())
        versions = cudnn.__version__, cudnn.backend_version()
        names = self.operation, *self.inputs, *self.offsets, *(name for name, _ in self.then)
        key = *versions, *names, *self.options.items(), *layouts

        def load() -> nullcontext[Any]:
            stored = device.remembered(key, lambda: self._choose(device, place, handle, most_plans))
            # Loading runs it once, on the handle's stream, and timing left one there that is gone.
            cudnn.set_stream(handle=handle, stream=place.stream)
            ops = cudnn.pygraph(handle=handle)
            ops.deserialize(handle, list(stored))
            return nullcontext(ops)

        with _failures():
            handle = device.shared("cuDNN", _handle)
            cudnn.set_stream(handle=handle, stream=place.stream)
            return partial(self._run, device.shared(key, load), handle)

    @property
    def _tensors(self) -> dict[int, View]:
        later = (view for _, view in self.then if view)
        return dict(enumerate((*self.inputs.values(), *self.offsets.values(), *later, self.out), 1))

    def _choose(self, device: Device, place: Place, handle: int, most_plans: int) -> bytes:
        with device.compiling():
            ops = self._described(handle)
            stored = dict(islice(self._built(ops), most_plans))
        if not stored:
            raise RouteFailure(f"cuDNN has no plan for its {self.operation} on this GPU")
        launches = {index: partial(self._run, ops, handle, index=index) for index in stored}
        return stored[device.fastest(launches, place)]

    def _built(self, ops: Any) -> Iterator[tuple[int, bytes]]:
        """Each plan that builds and fits the scratch memory, by its index."""
        for index in range(ops.get_execution_plan_count()):
            with suppress(RouteFailure), _failures():
                ops.build_plan_at_index(index)  # It becomes the plan that is serialized.
                if ops.get_workspace_size_plan_at_index(index) <= self.scratch.size:
                    yield index, bytes(ops.serialize())

    def _described(self, handle: int) -> Any:
        """The graph, with the plans that the heuristics offer."""
        wide = cudnn.data_type.FLOAT
        ops = cudnn.pygraph(intermediate_data_type=wide, compute_data_type=wide, handle=handle)
        *inputs, (last, out) = self._tensors.items()
        tensors = [
            ops.tensor(list(v.shape), list(v.strides), _TYPES[v.dtype], uid=n) for n, v in inputs
        ]
        named = dict(zip(self.inputs, tensors, strict=False))
        result = getattr(ops, self.operation)(**named, **self.options)
        result = result[0] if isinstance(result, list) else result
        later = iter(tensors[len(named) + len(self.offsets) :])
        for name, operand in self.then:
            result = getattr(ops, name)(result, *([next(later)] if operand else []))
        result.set_output(True).set_dim(list(out.shape)).set_stride(list(out.strides))
        result.set_data_type(_TYPES[out.dtype]).set_uid(last)
        for name, offsets in zip(self.offsets, tensors[len(named) :], strict=False):
            named.get(name, result).set_ragged_offset(offsets)
        ops.validate()
        ops.build_operation_graph()
        ops.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        ops.check_support()
        return ops

    def _run(self, ops: Any, handle: int, place: Place, index: int | None = None) -> None:
        addresses = {number: place.address(view) for number, view in self._tensors.items()}
        scratch = place.address(self.scratch)
        with _failures():
            cudnn.set_stream(handle=handle, stream=place.stream)
            if index is None:
                ops.execute(addresses, scratch, handle=handle)
            else:
                ops.execute_plan_at_index(addresses, scratch, index, handle=handle)


@contextmanager
def _handle() -> Iterator[int]:
    handle = cudnn.create_handle()
    yield handle
    cudnn.destroy_handle(handle)


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError) as error:
        raise RouteFailure(f"cuDNN could not run it: {first_line(error)}") from error
