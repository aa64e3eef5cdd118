"""A TensorRT plan that is loaded: its engine, its tensors and its compiled kernels."""

from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from routetune.configs.atomic import cache_file
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.static_cache import StaticCache, present_of


class LoadedPlan:
    """What all the execution contexts of one engine share."""

    def __init__(
        self,
        library: Library,
        content: bytes | memoryview,
        kernels: Path,
        *,
        has_host_code: bool = False,
    ) -> None:
        trt = library.trt
        self.library = library
        self._runtime = trt.Runtime(library.logger)
        if has_host_code:  # A version-compatible plan brings its own runtime.
            self._runtime.engine_host_code_allowed = True
        self.engine = library.need(self._runtime.deserialize_cuda_engine(content), "load it")
        names = [self.engine.get_tensor_name(n) for n in range(self.engine.num_io_tensors)]
        self.inputs = [n for n in names if self.engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]
        self.dtypes = {n: _numpy_type(trt, self.engine.get_tensor_dtype(n)) for n in names}
        self.on_host = {
            name
            for name in names
            if self.engine.get_tensor_location(name) == trt.TensorLocation.HOST
        }
        """The tensors that decide a shape, or are one."""
        self.static_cache = StaticCache.of(
            {n: (tuple(self.engine.get_tensor_shape(n)), self.dtypes[n]) for n in self.inputs}
        )
        pasts = self.static_cache.dtypes if self.static_cache else {}
        self.aliases = {present_of(past): past for past in pasts}
        """For each output that is updated in place, its input."""
        self._kernels_path = kernels
        self._kernels: Any = None
        self._saved = b""
        self.compiles_kernels = hasattr(trt, "IRuntimeCache")
        """Whether it compiles them as it meets each shape, as TensorRT-RTX does."""
        self._config = self._runtime_config() if self.compiles_kernels else None

    def new_context(self) -> Any:
        """Return an execution context."""
        arguments = () if self._config is None else (self._config,)
        return self.library.need(self.engine.create_execution_context(*arguments), "open it")

    def require_type(self, name: str, dtype: np.dtype[Any]) -> None:
        """Raise RouteFailure unless the engine has the tensor in this type."""
        if dtype != self.dtypes[name]:
            raise RouteFailure(f"TensorRT takes '{name}' as {self.dtypes[name]}, not {dtype}")

    def save_kernels(self) -> None:
        """Write the compiled kernels, if there are more. This takes milliseconds even if not."""
        data = b"" if self._kernels is None else bytes(self._kernels.serialize())
        if len(data) > len(self._saved):
            with cache_file(self._kernels_path) as file:
                file.write(data)
            self._saved = data

    def close(self) -> None:
        """Free the engine. Its contexts must have gone."""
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
        if self._kernels_path.exists():
            self._saved = self._kernels_path.read_bytes()
            self._kernels.deserialize(self._saved)
        config.set_runtime_cache(self._kernels)
        return config


def _numpy_type(trt: Any, dtype: Any) -> np.dtype[Any]:
    kind: type[np.generic] = ml_dtypes.bfloat16 if dtype == trt.DataType.BF16 else trt.nptype(dtype)
    return np.dtype(kind)
