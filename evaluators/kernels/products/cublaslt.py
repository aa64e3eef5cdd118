"""A product by cuBLASLt, through nvmath-python's bindings.

cuBLASLt's matrices are by columns, so it computes the transpose, with the weight as its A. That is
also the only order in which it takes 8 bits.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.kernels import libraries
from routetune.evaluators.kernels.base import Device, Launch, Place
from routetune.evaluators.kernels.products import tiles
from routetune.evaluators.kernels.products.call import Product
from routetune.evaluators.kernels.views import FP8, FP16, INT8
from routetune.evaluators.model.tensors import Array

lt = libraries.imported("nvmath.bindings.cublasLt")
cublas = libraries.imported("nvmath.bindings.cublas")
_CUDA = libraries.imported("nvmath").CudaDataType
_TYPES = {
    FP16: _CUDA.CUDA_R_16F,
    FP8: _CUDA.CUDA_R_8F_E4M3,
    INT8: _CUDA.CUDA_R_8I,
    "int32": _CUDA.CUDA_R_32I,
    "float32": _CUDA.CUDA_R_32F,
}
# Without a bias, and with one. Its GELU is the tanh form.
_EPILOGUES = {
    "none": ("DEFAULT", "BIAS"),
    "relu": ("RELU", "RELU_BIAS"),
    "tanh_gelu": ("GELU", "GELU_BIAS"),
}
_MOST_ALGORITHMS = 16
_CUSTOM_OPTIONS = 1, 3, 7
"""NVIDIA does not say what they mean. On an H200, these gave nearly all the fastest kernels."""


def prepare(call: Product, device: Device, place: Place) -> Launch:
    """Return what runs the fastest algorithm. Repeated blocks are timed once."""
    with _failures():
        handle = device.shared("cuBLASLt", _handle)
        product = device.shared(call, partial(_Described, call, handle))
        types = call.x.dtype, call.out.dtype, call.activation, bool(call.bias), bool(call.residual)
        key = lt.get_version(), call.x.size, call.weight.shape, *types

        def choose() -> bytes:
            found = product.algorithms(place)
            if not found:
                raise RouteFailure(f"cuBLASLt has no {call.x.dtype} product of it for this GPU")
            found += product.without_clusters(found[0], device.multiprocessors)
            return device.fastest({each: partial(product.run, each) for each in found}, place)

        return partial(product.run, device.remembered(key, choose))


class _Described(ExitStack):
    """The descriptors of one call, which last until it is left."""

    def __init__(self, call: Product, handle: int) -> None:
        super().__init__()
        self._call, self._handle = call, handle
        is_integer = call.x.dtype == INT8
        scalars = "int32" if is_integer else "float32"
        self._alpha = np.array([call.alpha], scalars)
        self._beta = np.array([call.residual is not None], scalars)
        compute = cublas.ComputeType["COMPUTE_32I" if is_integer else "COMPUTE_32F"]
        self._product = lt.matmul_desc_create(compute, _TYPES[scalars])
        self.callback(lt.matmul_desc_destroy, self._product)
        self._set("TRANSA", cublas.Operation.T)
        self._set("EPILOGUE", lt.Epilogue[_EPILOGUES[call.activation][call.bias is not None]])
        if call.x.dtype == FP8:
            self._set("FAST_ACCUM", 1)
            self._set("BIAS_DATA_TYPE", _TYPES[FP16])
        outputs, depth = call.weight.shape
        rows = call.x.size // depth
        self._layouts = [
            self._layout(call.x.dtype, outputs, depth),
            self._layout(call.x.dtype, rows, depth),
            # C is in 16 bits even where it is not read, and the output is in 8.
            self._layout(FP16 if call.out.dtype == FP8 else call.out.dtype, rows, outputs),
            self._layout(call.out.dtype, rows, outputs),
        ]

    def algorithms(self, place: Place) -> list[bytes]:
        """Those that the heuristic offers."""
        self._point_at(place)
        wishes, room = lt.matmul_preference_create(), np.array([self._call.scratch.size], np.uint64)
        self.callback(lt.matmul_preference_destroy, wishes)
        attribute = lt.MatmulPreferenceAttribute.MAX_WORKSPACE_BYTES
        lt.matmul_preference_set_attribute(wishes, attribute, room.ctypes.data, room.nbytes)
        found = np.zeros(_MOST_ALGORITHMS, lt.matmul_heuristic_result_dtype)
        count = np.zeros(1, np.int32)
        results = len(found), found.ctypes.data, count.ctypes.data
        lt.matmul_algo_get_heuristic(self._handle, self._product, *self._layouts, wishes, *results)
        return [each["algo"].tobytes() for each in found[: count[0]]]

    def without_clusters(self, offered: bytes, multiprocessors: int) -> Iterator[bytes]:
        """Forms of an algorithm that the heuristic never offers, and that are up to 8% faster."""
        outputs, depth = self._call.weight.shape
        algorithm = np.frombuffer(offered, np.uint64).copy()
        result = np.zeros(1, lt.matmul_heuristic_result_dtype)
        asked = *self._layouts, algorithm.ctypes.data, result.ctypes.data
        for wide, tall in tiles.filling(outputs, self._call.x.size // depth, multiprocessors):
            for option in _CUSTOM_OPTIONS:
                with suppress(lt.cuBLASLtError):
                    _configure(algorithm, "TILE_ID", lt.MatmulTile[f"TILE_{wide}x{tall}"])
                    _configure(algorithm, "CLUSTER_SHAPE_ID", lt.ClusterShape.SHAPE_1x1x1)
                    _configure(algorithm, "CUSTOM_OPTION", option)
                    lt.matmul_algo_check(self._handle, self._product, *asked)
                    yield algorithm.tobytes()

    def run(self, algorithm: bytes, place: Place) -> None:
        call, chosen = self._call, np.frombuffer(algorithm, np.uint64)
        addresses = map(place.address, (call.weight, call.x, call.residual, call.out))
        a, b, c, d = zip(addresses, self._layouts, strict=True)
        operands = self._alpha.ctypes.data, *a, *b, self._beta.ctypes.data, *c, *d
        rest = chosen.ctypes.data, place.address(call.scratch), call.scratch.size, place.stream
        with _failures():
            self._point_at(place)
            lt.matmul(self._handle, self._product, *operands, *rest)

    def _point_at(self, place: Place) -> None:
        """These two addresses are part of the descriptor."""
        pointers = {"BIAS_POINTER": self._call.bias, "D_SCALE_POINTER": self._call.factor8}
        for name, view in pointers.items():
            if view is not None:
                self._set(name, place.address(view))

    def _set(self, name: str, value: int) -> None:
        attribute = lt.MatmulDescAttribute[name]
        held = np.array([value], lt.get_matmul_desc_attribute_dtype(attribute))
        lt.matmul_desc_set_attribute(self._product, attribute, held.ctypes.data, held.nbytes)

    def _layout(self, dtype: str, rows: int, columns: int) -> Any:
        """Of a matrix that is stored by rows."""
        layout = lt.matrix_layout_create(_TYPES[dtype], columns, rows, columns)
        self.callback(lt.matrix_layout_destroy, layout)
        return layout


def _configure(algorithm: Array, name: str, value: int) -> None:
    attribute = lt.MatmulAlgoConfigAttribute[name]
    held = np.array([value], lt.get_matmul_algo_config_attribute_dtype(attribute))
    where = held.ctypes.data, held.nbytes
    lt.matmul_algo_config_set_attribute(algorithm.ctypes.data, attribute, *where)


@contextmanager
def _handle() -> Iterator[int]:
    handle = lt.create()
    yield handle
    lt.destroy(handle)


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except lt.cuBLASLtError as error:
        raise RouteFailure(f"cuBLASLt could not run it: {first_line(error)}") from error
