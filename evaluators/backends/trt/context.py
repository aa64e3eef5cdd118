"""One TensorRT execution context, with its own stream and buffers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.tensors import Tensors


class Lane:
    def __init__(self, library: Library, engine: Any, context: Any) -> None:
        self.library, self.engine, self.context = library, engine, context
        self.stream = gpu.Stream()
        self.launch: Callable[[], None] = self.enqueue
        self.inputs: dict[str, gpu.Buffer] = {}
        self.outputs: dict[str, gpu.Buffer] = {}
        self.on_host: Tensors = {}
        """Tensors that decide a shape, or are one."""
        self.late: dict[str, Any] = {}
        """Allocators for outputs whose shapes only the run can tell."""
        self._profile, self._layout = 0, ""
        names = map(engine.get_tensor_name, range(engine.num_io_tensors))
        modes = {name: engine.get_tensor_mode(name) for name in names}
        self._input_names = [n for n, m in modes.items() if m == library.trt.TensorIOMode.INPUT]
        self._output_names = [name for name in modes if name not in self._input_names]

    def bind(self, inputs: Tensors, profile: int) -> bool:
        """Upload the inputs. Return whether their shapes are new."""
        given = {name: inputs[name] for name in self._input_names}
        layout = [v.tolist() if self._is_on_host(n) else v.shape for n, v in given.items()]
        if is_new := repr((profile, layout)) != self._layout:
            self.free()
            self._select(profile)
            self._allocate(given)
            self._layout = repr((profile, layout))
        for name, buffer in self.inputs.items():
            buffer.upload(inputs[name], self.stream)
        return is_new

    def enqueue(self) -> None:
        self.library.need(self.context.execute_async_v3(int(self.stream.handle)), "run it")

    def download(self) -> Tensors:
        outputs = {name: buffer.download() for name, buffer in self.outputs.items()}
        outputs |= {name: allocator.download() for name, allocator in self.late.items()}
        return {
            n: outputs[n] if n in outputs else self.on_host[n].copy() for n in self._output_names
        }

    def free(self) -> None:
        for buffer in (*self.inputs.values(), *self.outputs.values(), *self.late.values()):
            buffer.free()
        self.inputs, self.outputs, self.on_host, self.late = {}, {}, {}, {}
        self.launch, self._layout = self.enqueue, ""

    def _select(self, profile: int) -> None:
        if profile != self._profile and self.engine.num_optimization_profiles > 1:
            chosen = self.context.set_optimization_profile_async(profile, int(self.stream.handle))
            self.library.need(chosen, "change its profile")
            self.stream.wait()
            self._profile = profile

    def _allocate(self, inputs: Tensors) -> None:
        for name, value in inputs.items():
            if value.dtype != (wanted := self._dtype(name)):
                raise RouteFailure(f"TensorRT takes '{name}' as {wanted}, not {value.dtype}")
            self.library.need(self.context.set_input_shape(name, value.shape), "take a shape")
            self._place(name, value.shape, self.inputs)
            if name in self.on_host:
                self.on_host[name][...] = value
        for name in self._output_names:
            if -1 in (shape := tuple(self.context.get_tensor_shape(name))):
                self.late[name] = _allocator(self.library.trt, self._dtype(name))
                self.context.set_output_allocator(name, self.late[name])
            else:
                self._place(name, shape, self.outputs)

    def _place(self, name: str, shape: tuple[int, ...], buffers: dict[str, gpu.Buffer]) -> None:
        if self._is_on_host(name):
            self.on_host[name] = np.zeros(shape, self._dtype(name))
            address = self.on_host[name].ctypes.data
        else:
            buffers[name] = gpu.Buffer(shape, self._dtype(name))
            address = buffers[name].address
        self.library.need(self.context.set_tensor_address(name, address), "bind it")

    def _is_on_host(self, name: str) -> bool:
        return bool(self.engine.get_tensor_location(name) == self.library.trt.TensorLocation.HOST)

    def _dtype(self, name: str) -> np.dtype[Any]:
        kind: type[np.generic] = self.library.trt.nptype(self.engine.get_tensor_dtype(name))
        return np.dtype(kind)


def _allocator(trt: Any, dtype: np.dtype[Any]) -> Any:
    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.buffer, self.shape = gpu.Buffer((0,), np.uint8), (0,)

        def reallocate_output_async(self, name: str, memory: int, size: int, *rest: int) -> int:
            if size > self.buffer.size_bytes:
                self.buffer.free()
                self.buffer = gpu.Buffer((size,), np.uint8)
            return self.buffer.address

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

        def download(self) -> Any:
            return np.ndarray(self.shape, dtype, self.buffer.download().data)

        def free(self) -> None:
            self.buffer.free()

    return Allocator()
