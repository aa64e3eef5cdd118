"""The calls of cuBLASLt and cuDNN that need a GPU, in NumPy and by NVIDIA's manuals.

Each call of cuDNN's front end goes to the real one too, as far as that works without a GPU, so it
checks their names and types. Of cuBLASLt's bindings, only the constants load without a driver.
"""

import ctypes
import itertools
import json
from functools import partial

import ml_dtypes
import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt

from routetune.evaluators.kernels.cudnn_graph import cudnn

_TYPES = {
    CudaDataType.CUDA_R_16F: np.float16,
    CudaDataType.CUDA_R_8F_E4M3: ml_dtypes.float8_e4m3fn,
    CudaDataType.CUDA_R_8I: np.int8,
    CudaDataType.CUDA_R_32I: np.int32,
    CudaDataType.CUDA_R_32F: np.float32,
}
_LAYOUT = "TYPE", "ROWS", "COLS", "LD"
_REAL_GRAPH = cudnn.pygraph


def install(monkeypatch, cuda):
    streams = {}
    monkeypatch.setattr(lt, "create", lambda: 1)
    monkeypatch.setattr(lt, "destroy", lambda handle: None)
    install_descriptors(monkeypatch)
    monkeypatch.setattr(lt, "matmul_algo_get_heuristic", _offer_two_algorithms)
    monkeypatch.setattr(lt, "matmul_algo_config_set_attribute", _configure)
    monkeypatch.setattr(lt, "matmul_algo_check", lambda *described: None)
    monkeypatch.setattr(lt, "matmul", partial(_matmul, cuda))
    monkeypatch.setattr(cudnn, "create_handle", lambda: 0)
    monkeypatch.setattr(cudnn, "destroy_handle", lambda handle: None)
    monkeypatch.setattr(
        cudnn, "set_stream", lambda handle, stream: streams.update({handle: stream})
    )
    monkeypatch.setattr(cudnn, "pygraph", partial(Graph, cuda, streams))


def install_descriptors(monkeypatch):
    """Each is a dictionary of its attributes."""
    creators = {
        "matmul_desc": lambda compute, scale: {"SCALE_TYPE": scale},
        "matrix_layout": lambda *facts: dict(zip(_LAYOUT, facts, strict=True)),
        "matmul_preference": dict,
    }
    for kind, create in creators.items():
        monkeypatch.setattr(lt, f"{kind}_create", create)
        monkeypatch.setattr(lt, f"{kind}_destroy", dict.clear)
        monkeypatch.setattr(lt, f"{kind}_set_attribute", _set_attribute)
    monkeypatch.setattr(lt, "get_version", lambda: 0)


def _set_attribute(descriptor, attribute, address, size):
    descriptor[attribute.name] = int.from_bytes(ctypes.string_at(address, size), "little")


def _offer_two_algorithms(handle, product, a, b, c, d, wishes, most, found, count):
    results = np.zeros(2, lt.matmul_heuristic_result_dtype)
    results.view(np.uint8).reshape(2, -1)[:, 0] = 1, 2  # The algorithm is the first field.
    ctypes.memmove(found, results.ctypes.data, results.nbytes)
    ctypes.c_int.from_address(count).value = len(results)


def _configure(algorithm, attribute, address, size):
    ctypes.memmove(algorithm + 8 + 4 * attribute, address, size)


def _attribute(kind, descriptor, name):
    return descriptor.get(name, 0)


def _matmul(cuda, handle, product, alpha, a, la, b, lb, beta, c, lc, d, ld, algorithm, *rest):
    """D = scale × epilogue(alpha × op(A)·B + beta × C + bias), with matrices by columns."""

    def matrix(address, layout):
        kind, rows, columns, step = (_attribute("matrix_layout", layout, n) for n in _LAYOUT)
        assert address % 256 == 0 and step * np.dtype(_TYPES[kind]).itemsize % 16 == 0
        return cuda.array(address, _TYPES[kind], [rows, columns], [1, step])

    setting = partial(_attribute, "matmul_desc", product)
    scalar = np.ctypeslib.as_ctypes_type(_TYPES[setting("SCALE_TYPE")])
    alpha, beta = (scalar.from_address(each).value for each in (alpha, beta))
    assert setting("TRANSA") == cublas.Operation.T and ctypes.c_uint64.from_address(algorithm).value
    a, b, d, c = matrix(a, la), matrix(b, lb), matrix(d, ld), matrix(c, lc) if beta else 0
    epilogue, bias, scale = lt.Epilogue(setting("EPILOGUE")).name, 0, 1
    if "BIAS" in epilogue:
        bias = cuda.array(
            setting("BIAS_POINTER"), np.float16 if d.itemsize == 1 else d.dtype, [len(d), 1]
        )
    if setting("D_SCALE_POINTER"):
        scale = cuda.array(setting("D_SCALE_POINTER"), np.float32, [1])
    scratch, size, stream = rest

    def run():
        _spoil(cuda, scratch, size, d)
        x = alpha * a.T.astype(float) @ b.astype(float) + beta * c + bias
        if "GELU" in epilogue:
            x = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
        x = scale * (np.maximum(x, 0) if "RELU" in epilogue else x)
        d[...] = x.clip(-448, 448) if d.itemsize == 1 else x

    cuda.queue(stream, run)


def _spoil(cuda, scratch, size, out):
    """As a kernel may before it has read its inputs, which shows if they overlap."""
    memory = cuda.array(scratch, np.uint8, [size])
    memory[: 1 << 16] = memory[-1] = 255
    out[...] = 99


class Graph:
    """A `pygraph` of one operation and its epilogue, which has two plans."""

    def __init__(self, cuda, streams, **options):
        self._cuda, self._streams = cuda, streams
        self._real, self._tensors = _REAL_GRAPH(**options), []
        for name in ("sdpa", "conv_fprop", "conv_dgrad"):
            setattr(self, name, partial(self._add, name))
        self._then = []
        self.add, self.relu = (partial(self._apply, name) for name in ("add", "relu"))
        self.build_operation_graph = self.check_support = lambda: None
        self.create_execution_plans = self.build_plan_at_index = lambda which: None
        self.get_execution_plan_count = lambda: 2
        self.get_workspace_size_plan_at_index = lambda index: 1024

    def tensor(self, *arguments, **options):
        self._tensors.append(self._real.tensor(*arguments, **options))
        return self._tensors[-1]

    def _add(self, name, **arguments):
        result = getattr(self._real, name)(**arguments)
        self._tensors.append(result[0] if name == "sdpa" else result)
        numbers = {n: v.get_uid() for n, v in arguments.items() if isinstance(v, cudnn.tensor)}
        self._operation = name, numbers, {n: v for n, v in arguments.items() if n not in numbers}
        return result

    def _apply(self, name, result, *operands):
        """The earlier result is then no tensor in memory."""
        self._then.append([name, *(each.get_uid() for each in operands)])
        self._tensors[-1] = getattr(self._real, name)(result, *operands)
        return self._tensors[-1]

    def validate(self):
        if self._operation[0] != "sdpa":  # That asks for the GPU's properties.
            self._real.validate()
        self._layouts = [
            (each.get_uid(), each.get_data_type().name, each.get_dim(), each.get_stride())
            for each in self._tensors
        ]

    def serialize(self):
        return list(json.dumps([self._operation, self._then, self._layouts]).encode())

    def deserialize(self, handle, stored):
        self._operation, self._then, self._layouts = json.loads(bytes(stored))

    def execute(self, addresses, scratch, index=0, *, handle):
        assert all(address % 16 == 0 for address in addresses.values())
        if self._operation[0] == "sdpa" and len(addresses) > len(self._operation[1]) + 1:
            self._cuda.queue(self._streams[handle], partial(self._ragged, addresses, scratch))
            return
        arrays = {
            n: self._cuda.array(addresses[n], t.lower(), *rest) for n, t, *rest in self._layouts
        }
        out, (name, numbers, options) = arrays[self._layouts[-1][0]], self._operation

        def run():
            _spoil(self._cuda, scratch, 1024, out)
            inputs = {key: arrays[number].astype(float) for key, number in numbers.items()}
            if name == "sdpa":
                out[...] = _attend(options, **inputs)
            else:
                x = _convolve(name, out.shape, *inputs.values(), **options)
                for step, *operands in self._then:
                    x = np.maximum(x, 0) if step == "relu" else x + arrays[operands[0]]
                out[...] = x

        self._cuda.queue(self._streams[handle], run)

    execute_plan_at_index = execute

    def _ragged(self, addresses, scratch):
        """The tensors that are no argument are the offsets of Q, K, V and the result, in order."""
        layouts, (_, numbers, options) = {n: rest for n, *rest in self._layouts}, self._operation
        *offsets, last = (n for n in layouts if n not in numbers.values())

        def whole(number):
            kind, *rest = layouts[number]
            return self._cuda.array(addresses[number], kind.lower(), *rest)

        def row_of(number, start, length):
            _, (_, heads, longest, depth), strides = layouts[number]
            assert length <= longest
            shape = 1, heads, length, depth
            return self._cuda.array(addresses[number] + 2 * int(start), "half", shape, strides)

        self._cuda.array(scratch, np.uint8, [1024])[:] = 255
        lengths = (whole(numbers[name]).ravel() for name in ("seq_len_q", "seq_len_kv"))
        for row, (queries, keys) in enumerate(zip(*lengths, strict=True)):
            if queries:
                starts = (whole(number).flat[row] for number in offsets)
                ends = *(numbers[name] for name in "qkv"), last
                *given, out = map(row_of, ends, starts, (queries, keys, keys, queries))
                bias = whole(numbers["bias"])[..., :queries, :keys] if "bias" in numbers else 0
                out[...] = _attend(options, *(v.astype(float) for v in given), bias, queries, keys)


@np.errstate(invalid="ignore")
def _attend(options, q, k, v, bias=0, seq_len_q=np.inf, seq_len_kv=np.inf):
    """A query that sees no key gives NaN here, since the manual promises nothing."""
    assert options["use_padding_mask"] == (seq_len_kv is not np.inf)
    k, v = (each.repeat(q.shape[1] // each.shape[1], 1) for each in (k, v))
    queries, keys = np.arange(q.shape[2])[:, None], np.arange(k.shape[2])
    is_seen = (queries < seq_len_q) & (keys < seq_len_kv)
    if (left := options["diagonal_band_left_bound"]) is not None:
        is_seen &= keys - queries > -left
    if (right := options["diagonal_band_right_bound"]) is not None:
        is_seen &= keys - queries <= right
    scores = np.where(is_seen, options["attn_scale"] * q @ k.swapaxes(2, 3) + bias, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def _convolve(
    name, shape, given, weight, stride, dilation, padding=None, pre_padding=None, post_padding=None
):
    """The gradient scatters each tap where the convolution gathers it."""
    before, after = padding or pre_padding, padding or post_padding
    is_forward = name == "conv_fprop"
    image, result = (given, np.zeros(shape)) if is_forward else (np.zeros(shape), given)
    image = np.pad(image, [(0, 0), (0, 0), *zip(before, after, strict=True)])
    groups = image.shape[1] // weight.shape[1]
    x, y = (each.reshape(len(each), groups, -1, *each.shape[2:]) for each in (image, result))
    for tap in itertools.product(*map(range, weight.shape[2:])):
        steps = zip(tap, dilation, stride, result.shape[2:], strict=True)
        window = x[..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in steps)]
        matrix = weight[..., *tap].reshape(groups, -1, weight.shape[1])
        if is_forward:
            y += np.einsum("goc,ngc...->ngo...", matrix, window)
        else:
            window += np.einsum("goc,ngo...->ngc...", matrix, y)
    inner = (slice(pad, size - pad) for pad, size in zip(before, image.shape[2:], strict=True))
    return result if is_forward else image[..., *inner]
