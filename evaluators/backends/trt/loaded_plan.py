"""A TensorRT plan that is loaded: its engine, its tensors and its compiled kernels."""

from abc import ABC, abstractmethod
from typing import Any

import ml_dtypes
import numpy as np

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.kernel_cache import TENSORRT, KernelCache
from routetune.evaluators.backends.results import Layer
from routetune.evaluators.backends.trt import profiling
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.static_cache import StaticCache, present_of


class Loaded(ABC):
    """What all the execution contexts of one engine share. It is a plan, or a list of steps."""

    def __init__(
        self,
        library: Library,
        cache: KernelCache,
        inputs: list[str],
        outputs: list[str],
        dtypes: dict[str, np.dtype[Any]],
    ) -> None:
        self.library = library
        self.inputs, self.outputs, self.dtypes = inputs, outputs, dtypes
        self.profiles = 1
        self.on_host: set[str] = set()
        """The tensors that decide a shape, or are one."""
        self.static_cache: StaticCache | None = None
        self.aliases: dict[str, str] = {}
        """For each output that is updated in place, its input."""
        self._cache = cache

    def require_type(self, name: str, dtype: np.dtype[Any]) -> None:
        """Raise RouteFailure unless the engine has the tensor in this type."""
        if dtype != self.dtypes[name]:
            raise RouteFailure(f"TensorRT takes '{name}' as {self.dtypes[name]}, not {dtype}")

    @abstractmethod
    def new_context(self) -> Any:
        """Return an execution context."""

    @abstractmethod
    def layers(self, context: Any, stream: gpu.Stream) -> list[Layer]:
        """Time each layer, in a context that has its inputs."""

    @abstractmethod
    def save_kernels(self) -> None:
        """Write the compiled kernels, if there are more. This takes milliseconds even if not."""

    @abstractmethod
    def close(self) -> None:
        """Free the engine. Its contexts must have gone."""


class LoadedPlan(Loaded):
    """One plan. If it `borrows_scratch`, each context must be given memory to work in."""

    def __init__(
        self,
        library: Library,
        content: bytes | memoryview,
        cache: KernelCache,
        *,
        has_host_code: bool = False,
        borrows_scratch: bool = False,
    ) -> None:
        trt = library.trt
        self._runtime = trt.Runtime(library.logger)
        if has_host_code:  # A version-compatible plan brings its own runtime.
            self._runtime.engine_host_code_allowed = True
        self.engine = library.need(self._runtime.deserialize_cuda_engine(content), "load it")
        names = [self.engine.get_tensor_name(n) for n in range(self.engine.num_io_tensors)]
        inputs = [n for n in names if self.engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        dtypes = {n: _numpy_type(trt, self.engine.get_tensor_dtype(n)) for n in names}
        super().__init__(library, cache, inputs, [n for n in names if n not in inputs], dtypes)
        self.profiles = self.engine.num_optimization_profiles
        self.on_host = {
            name
            for name in names
            if self.engine.get_tensor_location(name) == trt.TensorLocation.HOST
        }
        self.static_cache = StaticCache.of(
            {n: (tuple(self.engine.get_tensor_shape(n)), self.dtypes[n]) for n in self.inputs}
        )
        pasts = self.static_cache.dtypes if self.static_cache else {}
        self.aliases = {present_of(past): past for past in pasts}
        self._kernels: Any = None
        self.compiles_kernels = hasattr(trt, "IRuntimeCache")
        """Whether it compiles them as it meets each shape, as TensorRT-RTX does."""
        self._config = self._runtime_config() if self.compiles_kernels else None
        self.scratch_bytes = self._borrow_scratch() if borrows_scratch else 0

    def new_context(self) -> Any:
        arguments = () if self._config is None else (self._config,)
        return self.library.need(self.engine.create_execution_context(*arguments), "open it")

    def layers(self, context: Any, stream: gpu.Stream) -> list[Layer]:
        return profiling.layers(self.library, self.engine, context, stream)

    def save_kernels(self) -> None:
        data = b"" if self._kernels is None else bytes(self._kernels.serialize())
        if len(data) > len(self._cache.get(TENSORRT)):
            self._cache.put(TENSORRT, data)
            self._cache.save()

    def close(self) -> None:
        self._config = None
        self._kernels = None
        self.engine = None

    def _runtime_config(self) -> Any:
        """Have kernels compiled before a call runs, and kept in the cache."""
        trt = self.library.trt
        config = self.engine.create_runtime_config()
        # The default, LAZY, runs a fallback kernel while it compiles the real one.
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = eager
        self._kernels = config.create_runtime_cache()
        if saved := self._cache.get(TENSORRT):
            self._kernels.deserialize(saved)
        config.set_runtime_cache(self._kernels)
        return config

    def _borrow_scratch(self) -> int:
        """Have contexts allocate none, and return how much they need."""
        strategy = self.library.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if self._config is None:
            self._config = strategy  # A context is made from either.
        else:
            self._config.set_execution_context_allocation_strategy(strategy)
        return int(self.engine.device_memory_size_v2)


def _numpy_type(trt: Any, dtype: Any) -> np.dtype[Any]:
    unknown = {trt.DataType.BF16: ml_dtypes.bfloat16, trt.DataType.FP8: ml_dtypes.float8_e4m3fn}
    kind: type[np.generic] = unknown.get(dtype) or trt.nptype(dtype)
    return np.dtype(kind)
