"""Products by cuBLASLt, through nvmath-python's bindings."""

from functools import partial

import numpy as np
import torch
from clock import STREAM, error, times_us
from nvmath import CudaDataType
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt
from torch.nn import functional

TYPES = {torch.float16: CudaDataType.CUDA_R_16F, torch.float8_e4m3fn: CudaDataType.CUDA_R_8F_E4M3}
MOST_ALGORITHMS = 16
HANDLE = lt.create()
WORKSPACE = torch.empty(32 << 20, dtype=torch.uint8, device="cuda")
CHOSEN = {}
"""For each kind of product: its fastest algorithm's 64 bytes, all their times, and the error."""


class Product:
    """`out = out_scale * gelu(alpha * x @ weight.T + bias + residual)`, all rows contiguous.

    cuBLASLt's matrices are by columns, so it computes the transpose, with the weight as its A.
    That is also the only order in which it takes fp8.
    """

    def __init__(self, x, weight, bias, out, *, alpha=1, residual=None, gelu=False, out_scale=None):
        self._kept = x, weight, bias, out, residual
        self._alpha, self._beta = np.float32([alpha]), np.float32([residual is not None])
        self._product = lt.matmul_desc_create(
            cublas.ComputeType.COMPUTE_32F, CudaDataType.CUDA_R_32F
        )
        self._set("TRANSA", cublas.Operation.T)
        self._set("EPILOGUE", lt.Epilogue.GELU_BIAS if gelu else lt.Epilogue.BIAS)
        self._set("BIAS_POINTER", bias.data_ptr())
        if x.dtype == torch.float8_e4m3fn:
            self._set("FAST_ACCUM", 1)
            self._set("BIAS_DATA_TYPE", TYPES[bias.dtype])
        if out_scale is not None:
            self._out_scale = torch.tensor([out_scale], device="cuda")
            self._set("D_SCALE_POINTER", self._out_scale.data_ptr())
        # C is in 16 bits even where it is not read, and the output is in 8.
        self._layouts = _layout(weight), _layout(x), _layout(out, torch.float16), _layout(out)
        operands = weight, x, residual, out
        self._addresses = [0 if each is None else each.data_ptr() for each in operands]
        kind = *x.shape, len(weight), x.dtype, out.dtype, gelu, residual is not None
        if kind not in CHOSEN:
            algorithms = self._algorithms()
            times = times_us({n: partial(self._run, a) for n, a in enumerate(algorithms)}, rounds=3)
            self._run(fastest := algorithms[min(times, key=times.get)])
            exact = (
                alpha * x.float() @ weight.float().T + bias + (0 if residual is None else residual)
            )
            exact = functional.gelu(exact, approximate="tanh") if gelu else exact
            loss = error(out, (exact * (out_scale or 1)).to(out.dtype).float())
            CHOSEN[kind] = fastest.tobytes(), list(times.values()), loss
        self._algorithm = np.frombuffer(CHOSEN[kind][0], np.uint64)

    def __call__(self):
        self._run(self._algorithm)

    def _set(self, name, value):
        attribute = lt.MatmulDescAttribute[name]
        held = np.array([value], lt.get_matmul_desc_attribute_dtype(attribute))
        lt.matmul_desc_set_attribute(self._product, attribute, held.ctypes.data, held.nbytes)

    def _algorithms(self):
        """Those that the heuristic offers, its favourite first."""
        wishes, room = lt.matmul_preference_create(), np.uint64([len(WORKSPACE)])
        attribute = lt.MatmulPreferenceAttribute.MAX_WORKSPACE_BYTES
        lt.matmul_preference_set_attribute(wishes, attribute, room.ctypes.data, room.nbytes)
        found = np.zeros(MOST_ALGORITHMS, lt.matmul_heuristic_result_dtype)
        count = np.int32([0])
        results = len(found), found.ctypes.data, count.ctypes.data
        lt.matmul_algo_get_heuristic(HANDLE, self._product, *self._layouts, wishes, *results)
        lt.matmul_preference_destroy(wishes)
        return [np.frombuffer(each["algo"].tobytes(), np.uint64) for each in found[: count[0]]]

    def _run(self, algorithm):
        a, b, c, d = zip(self._addresses, self._layouts, strict=True)
        operands = self._alpha.ctypes.data, *a, *b, self._beta.ctypes.data, *c, *d
        room = WORKSPACE.data_ptr(), len(WORKSPACE)
        lt.matmul(
            HANDLE, self._product, *operands, algorithm.ctypes.data, *room, STREAM.cuda_stream
        )


def _layout(matrix, dtype=None):
    rows, columns = matrix.shape
    return lt.matrix_layout_create(TYPES[dtype or matrix.dtype], columns, rows, columns)
