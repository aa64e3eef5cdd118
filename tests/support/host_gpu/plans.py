"""TensorRT's runtime, with a piece of ONNX for a plan and ONNX Runtime to run it."""

import time
from functools import partial
from types import SimpleNamespace

import onnx
from onnx.helper import tensor_dtype_to_np_dtype

from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.model.reference import Reference


def install(monkeypatch, cuda):
    module = SimpleNamespace(
        ILogger=type("ILogger", (), {"Severity": None}),
        IProfiler=object,
        IRuntimeCache=Cache,
        DynamicShapesKernelSpecializationStrategy=SimpleNamespace(EAGER="eager"),
        Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=partial(Engine, cuda)),
        TensorIOMode=SimpleNamespace(INPUT="input"),
        TensorLocation=SimpleNamespace(HOST="host"),
        DataType=SimpleNamespace(BF16=onnx.TensorProto.BFLOAT16, FP8=onnx.TensorProto.FLOAT8E4M3FN),
        ExecutionContextAllocationStrategy=SimpleNamespace(USER_MANAGED="borrowed"),
        LayerInformationFormat=SimpleNamespace(JSON="json"),
        nptype=tensor_dtype_to_np_dtype,
    )
    monkeypatch.setattr(TensorRT, "_library", lambda self: Library(module))
    monkeypatch.setattr(
        TensorRT, "_plan", lambda self, model, options, profiles: model.read_bytes()
    )


class Cache(set):
    """The operators, and the sizes of open dimensions, that have been "compiled"."""

    def serialize(self):
        return " ".join(sorted(self)).encode()

    def deserialize(self, content):
        self.update(content.decode().split())


class Config:
    strategy = None
    create_runtime_cache = Cache

    def set_runtime_cache(self, cache):
        self.cache = cache

    def set_execution_context_allocation_strategy(self, strategy):
        self.strategy = strategy


class Engine:
    num_optimization_profiles = 1
    device_memory_size_v2 = 1024
    product_s = 0.0
    """What each MatMul is made to take."""

    def __init__(self, cuda, content):
        graph = onnx.load_from_string(bytes(content)).graph
        self.cuda, self.session = cuda, Reference(bytes(content))
        self.inputs = [value.name for value in graph.input]
        self.types = {v.name: v.type.tensor_type for v in (*graph.input, *graph.output)}
        self.operators = {node.op_type for node in graph.node}
        self.products = sum(node.op_type == "MatMul" for node in graph.node)
        self.num_io_tensors = len(self.types)

    def get_tensor_name(self, index):
        return list(self.types)[index]

    def get_tensor_mode(self, name):
        return "input" if name in self.inputs else "output"

    def get_tensor_dtype(self, name):
        return self.types[name].elem_type

    def get_tensor_location(self, name):
        return "device"

    def get_tensor_shape(self, name):
        return tuple(dim.dim_value or -1 for dim in self.types[name].shape.dim)

    def get_tensor_profile_shape(self, name, profile):
        return [tuple(map(abs, self.get_tensor_shape(name)))] * 3

    def create_runtime_config(self):
        return Config()

    def create_execution_context(self, config):
        config.cache.update(self.operators)
        return Context(self, config.cache, has_scratch=config.strategy is None)

    def create_engine_inspector(self):
        return SimpleNamespace(get_engine_information=lambda form: '{"Layers": []}')


class Context:
    profiler = None

    def __init__(self, engine, cache, has_scratch):
        self._cache = cache
        self._engine, self._tensors, self._sizes = engine, {}, {}
        self._scratch = bytearray() if has_scratch else None

    def set_device_memory(self, address, size):
        assert address % 512 == 0
        self._scratch = self._engine.cuda.array(address, "uint8", [size])

    def get_tensor_shape(self, name):
        """An output's open dimensions must be named as an input's are."""
        dims = self._engine.types[name].shape.dim
        return tuple(dim.dim_value or self._sizes[dim.dim_param] for dim in dims)

    def set_input_shape(self, name, shape):
        dims = self._engine.types[name].shape.dim
        self._sizes |= {dim.dim_param: size for dim, size in zip(dims, shape, strict=False)}
        return shape == self.get_tensor_shape(name)

    def set_tensor_address(self, name, address):
        dtype = tensor_dtype_to_np_dtype(self._engine.get_tensor_dtype(name))
        self._tensors[name] = self._engine.cuda.array(address, dtype, self.get_tensor_shape(name))
        return address % 256 == 0

    def execute_async_v3(self, stream):
        shapes = "_".join(str(size) for name, size in sorted(self._sizes.items()) if name)
        self._cache.update([shapes] if shapes else [])
        self._engine.cuda.queue(stream, partial(self._run, dict(self._tensors)))
        if self.profiler:
            self.profiler.report_layer_time("a plan", 0.01)
        return self._tensors.keys() == self._engine.types.keys()

    def _run(self, tensors):
        """Its scratch and its outputs are spoilt first, which shows if they overlap an input."""
        inputs = self._engine.inputs
        time.sleep(self._engine.products * self._engine.product_s)
        self._scratch[:] = [255] * len(self._scratch)
        for name in tensors.keys() - inputs:
            tensors[name].reshape(-1).view("uint8")[:] = 255
        for name, array in self._engine.session.run({n: tensors[n] for n in inputs}).items():
            tensors[name][...] = array
