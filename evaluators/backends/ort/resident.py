"""Runs an ONNX Runtime engine on tensors that stay where they are."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
import onnxruntime as ort

from routetune.evaluators.backends.host_memory import HostMemory
from routetune.evaluators.backends.ort import sessions
from routetune.evaluators.backends.resident import DeviceTensor, Launch
from routetune.evaluators.model.paged_cache import PagedCache
from routetune.evaluators.model.static_cache import InPlaceCache, StaticCache
from routetune.evaluators.model.tensors import Array, Tensors

if TYPE_CHECKING:
    from routetune.evaluators.backends.gpu_memory import GpuMemory

_CACHE_TYPES = {
    "tensor(float16)": np.float16,
    "tensor(bfloat16)": ml_dtypes.bfloat16,
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
}
_ONNX_BFLOAT16 = 16  # NumPy's own types are bound as they are, and this one by ONNX's number.


def static_cache_of(session: Any) -> InPlaceCache | None:
    """How the session's engine holds its cache, if that is updated in place."""
    inputs = {each.name: (each.shape, _CACHE_TYPES.get(each.type)) for each in session.get_inputs()}
    return PagedCache.of(inputs) or StaticCache.of(inputs)


class ResidentSession:
    """The `Resident` of a session. Each call has ended when it returns, and none is recorded."""

    def __init__(self, session: Callable[[], Any], device: str) -> None:
        """`session` gives the runner's own, which that may open again."""
        self._session = session
        kind, _, index = device.partition(":")
        self._place = kind, int(index or 0)
        self._options = ort.RunOptions()
        self.memory: HostMemory | GpuMemory
        if device == "cpu":
            self.memory = HostMemory()
        else:
            from routetune.evaluators.backends import gpu_memory

            self.memory = gpu_memory.GpuMemory(device)
            self._options.add_run_config_entry("gpu_graph_id", sessions.NO_GRAPH)

    def bind(
        self,
        tensors: Mapping[str, DeviceTensor],
        values: Mapping[str, Array],
        profile: int,
        then: Launch | None = None,
    ) -> Launch:
        """Return what runs the engine on these tensors, and `then`."""
        session = self._session()
        binding = session.io_binding()
        inputs = (*session.get_inputs(), *session.get_overridable_initializers())
        given = [each.name for each in inputs if each.name in tensors]
        wanted = [each.name for each in session.get_outputs() if each.name in tensors]
        # Binding copies an input that the host reads, so that one is bound at each launch.
        copied = [name for name in sessions.read_on_host(session) if name in tensors]
        self._bind_all(binding.bind_input, tensors, [n for n in given if n not in copied])
        self._bind_all(binding.bind_output, tensors, wanted)

        def launch() -> None:
            if not isinstance(self.memory, HostMemory):
                self.memory.stream().wait()  # The session has a stream of its own.
            self._bind_all(binding.bind_input, tensors, copied)
            with sessions.failures("run it"):
                session.run_with_iobinding(binding, self._options)
            if then:
                then()

        return launch

    def keeping(self, arrays: Tensors) -> Callable[[Tensors, Tensors], None]:
        """As `HostResident` has it."""
        session = self._session()
        binding, outputs = session.io_binding(), {each.name for each in session.get_outputs()}
        inputs = (*session.get_inputs(), *session.get_overridable_initializers())
        taken = {each.name for each in inputs}

        def bind(given: Tensors) -> None:
            tensors = {n: DeviceTensor(a.ctypes.data, a.shape, a.dtype) for n, a in given.items()}
            self._bind_all(binding.bind_input, tensors, [n for n in given if n in taken])
            self._bind_all(binding.bind_output, tensors, [n for n in given if n in outputs])

        def call(inputs: Tensors, results: Tensors) -> None:
            dense = {name: np.asarray(value, order="C") for name, value in inputs.items()}
            bind(dense | results)
            with sessions.failures("run it"):
                session.run_with_iobinding(binding, self._options)

        bind(arrays)
        return call

    def close(self) -> None:
        """Free its memory."""
        self.memory.close()

    def _bind_all(
        self, bind: Callable[..., None], tensors: Mapping[str, DeviceTensor], names: list[str]
    ) -> None:
        with sessions.failures("bind it"):
            for name in names:
                tensor = tensors[name]
                kind = _ONNX_BFLOAT16 if tensor.dtype == ml_dtypes.bfloat16 else tensor.dtype.type
                bind(name, *self._place, kind, tensor.shape, tensor.address)
