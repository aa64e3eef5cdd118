"""The CUDA kernels of generation, in PTX, which the driver compiles for any GPU."""

import ctypes
import math
from functools import cache
from string import Template
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from routetune.evaluators.backends import draw_kernel, gpu
from routetune.evaluators.backends.resident import DeviceTensor, StridedCopy

_HEADER = ".version 7.0\n.target sm_75\n.address_size 64\n"
_COPY_THREADS = 256
_MOST_BLOCKS = 65535  # Along a grid's second axis.
_ARGMAX_THREADS = 1024
_LOADS_AT_ONCE = 8

# Block (x, y) copies words of piece x, from the y-th group of them on.
_COPY = Template("""
.visible .entry copy_$word_bytes(
    .param .u64 target, .param .u64 target_stride,
    .param .u64 source, .param .u64 source_stride, .param .u64 size_bytes)
{
    .reg .pred %done;
    .reg .b32 %block, %threads, %thread, %blocks, %w<4>;
    .reg .b64 %piece, %to, %from, %stride, %size, %offset, %step, %at;
    cvt.u64.u32 %piece, %ctaid.x;
    ld.param.u64 %to, [target];
    ld.param.u64 %stride, [target_stride];
    mad.lo.u64 %to, %piece, %stride, %to;
    ld.param.u64 %from, [source];
    ld.param.u64 %stride, [source_stride];
    mad.lo.u64 %from, %piece, %stride, %from;
    ld.param.u64 %size, [size_bytes];
    mov.u32 %block, %ctaid.y;
    mov.u32 %blocks, %nctaid.y;
    mov.u32 %threads, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %thread, %block, %threads, %thread;
    mul.wide.u32 %offset, %thread, $word_bytes;
    mul.lo.u32 %threads, %threads, %blocks;
    mul.wide.u32 %step, %threads, $word_bytes;
next:
    setp.ge.u64 %done, %offset, %size;
    @%done ret;
    add.u64 %at, %from, %offset;
    ld.global.$word $registers, [%at];
    add.u64 %at, %to, %offset;
    st.global.$word [%at], $registers;
    add.u64 %offset, %offset, %step;
    bra next;
}
""")
_WORDS = {16: ("v4.b32", "{%w0, %w1, %w2, %w3}"), 4: ("b32", "%w0"), 1: ("b8", "%w0")}

# A block for each row. Each thread finds its own largest value, the block the largest of those,
# and then the first place that has it, as NumPy does. Floats are compared as ordered integers.
_ARGMAX = Template("""
.visible .entry argmax_$dtype(
    .param .u64 logits, .param .u64 columns, .param .u64 ids, .param .u64 id_bytes)
{
    .shared .s32 largest;
    .shared .u32 first;
    .reg .pred %p, %leads;
    .reg .b16 %half;
    .reg .f32 %best, %value<$loads>;
    .reg .f64 %double;
    .reg .b32 %column, %last, %place, %key, %other, %index<$loads>;
    .reg .b64 %row, %base, %size, %at;
    cvt.u64.u32 %row, %ctaid.x;
    ld.param.u64 %base, [logits];
    ld.param.u64 %size, [columns];
    cvt.u32.u64 %last, %size;
    sub.u32 %last, %last, 1;
    mul.lo.u64 %size, %size, $item_bytes;
    mad.lo.u64 %base, %row, %size, %base;
    mov.u32 %column, %tid.x;
    setp.eq.u32 %leads, %column, 0;
    @%leads st.shared.s32 [largest], -2147483647;
    @%leads st.shared.u32 [first], %last;
    mov.f32 %best, 0fFF800000;
    mov.u32 %place, 0;
next:
    $loading
    $comparing
    add.u32 %column, %column, $step;
    setp.le.u32 %p, %column, %last;
    @%p bra next;
    add.f32 %best, %best, 0f00000000;
    mov.b32 %key, %best;
    setp.lt.s32 %p, %key, 0;
    @%p xor.b32 %key, %key, 0x7FFFFFFF;
    bar.sync 0;
    red.shared.max.s32 [largest], %key;
    bar.sync 0;
    ld.shared.s32 %other, [largest];
    setp.eq.s32 %p, %key, %other;
    @%p red.shared.min.u32 [first], %place;
    bar.sync 0;
    @!%leads ret;
    ld.shared.u32 %place, [first];
    ld.param.u64 %base, [ids];
    ld.param.u64 %size, [id_bytes];
    mad.lo.u64 %at, %row, %size, %base;
    st.global.u32 [%at], %place;
    setp.eq.u64 %p, %size, 8;
    @%p st.global.u32 [%at+4], 0;
    ret;
}
""")
# Past a row's end, its last value is read again.
_ADDRESS = """add.u32 %index{n}, %column, {ahead};
    min.u32 %index{n}, %index{n}, %last;
    mad.wide.u32 %at, %index{n}, {item_bytes}, %base;
    """
_LOADS = {
    "float32": "ld.global.f32 %value{n}, [%at];",
    "float16": "ld.global.b16 %half, [%at]; cvt.f32.f16 %value{n}, %half;",
    "float64": "ld.global.f64 %double, [%at]; cvt.rn.f32.f64 %value{n}, %double;",
}
_COMPARE = """setp.gt.f32 %p, %value{n}, %best;
    @%p mov.f32 %best, %value{n};
    @%p mov.u32 %place, %index{n};"""


def source() -> str:
    """Return the PTX of every kernel."""
    copies = [
        _COPY.substitute(word_bytes=size, word=word, registers=registers)
        for size, (word, registers) in _WORDS.items()
    ]
    draws = [
        draw_kernel.source(dtype, np.dtype(dtype).itemsize, load.format(n=""))
        for dtype, load in _LOADS.items()
    ]
    return "".join([_HEADER, *copies, *map(_argmax_source, _LOADS), *draws])


def _argmax_source(dtype: str) -> str:
    item_bytes = np.dtype(dtype).itemsize
    numbers = range(_LOADS_AT_ONCE)
    load = _ADDRESS + _LOADS[dtype]
    return _ARGMAX.substitute(
        dtype=dtype,
        item_bytes=item_bytes,
        loads=_LOADS_AT_ONCE,
        step=_LOADS_AT_ONCE * _ARGMAX_THREADS,
        loading="\n".join(
            load.format(n=n, ahead=n * _ARGMAX_THREADS, item_bytes=item_bytes) for n in numbers
        ),
        comparing="\n".join(_COMPARE.format(n=n) for n in numbers),
    )


@cache
def load(device: str) -> dict[str, Any]:
    """Return the kernels by name. Call this before a capture begins."""
    gpu.use(device)
    text = np.frombuffer(source().encode() + b"\0", np.uint8)
    module = gpu.call(cu.cuModuleLoadData, text.ctypes.data)
    names = [f"copy_{size}" for size in _WORDS]
    names += [f"{kind}_{dtype}" for kind in ("argmax", "draw") for dtype in _LOADS]
    return {name: gpu.call(cu.cuModuleGetFunction, module, name.encode()) for name in names}


def copy(kernels: dict[str, Any], stream: gpu.Stream, plan: StridedCopy) -> None:
    """Queue a strided copy, in the widest words that its addresses allow."""
    if not plan.size_bytes * plan.count:
        return
    numbers = plan.target, plan.target_stride, plan.source, plan.source_stride, plan.size_bytes
    word_bytes = next(size for size in _WORDS if math.gcd(*numbers) % size == 0)
    blocks = min(_MOST_BLOCKS, math.ceil(plan.size_bytes / word_bytes / _COPY_THREADS))
    _launch(kernels[f"copy_{word_bytes}"], stream, (plan.count, blocks), _COPY_THREADS, numbers)


def argmax(
    kernels: dict[str, Any], stream: gpu.Stream, logits: DeviceTensor, ids: DeviceTensor
) -> None:
    """Queue the choice of each row's likeliest token."""
    numbers = logits.address, logits.shape[-1], ids.address, ids.dtype.itemsize
    grid = logits.shape[0], 1
    _launch(kernels[f"argmax_{logits.dtype.name}"], stream, grid, _ARGMAX_THREADS, numbers)


def draw(
    kernels: dict[str, Any],
    stream: gpu.Stream,
    logits: DeviceTensor,
    draws: DeviceTensor,
    ids: DeviceTensor,
) -> None:
    """Queue the draw of each row's token."""
    numbers = logits.address, logits.shape[-1], draws.address, ids.address, ids.dtype.itemsize
    grid = logits.shape[0], 1
    _launch(kernels[f"draw_{logits.dtype.name}"], stream, grid, draw_kernel.THREADS, numbers)


def _launch(
    kernel: Any, stream: gpu.Stream, grid: tuple[int, int], threads: int, numbers: tuple[int, ...]
) -> None:
    parameters = tuple(map(int, numbers)), (ctypes.c_ulonglong,) * len(numbers)
    gpu.call(cu.cuLaunchKernel, kernel, *grid, 1, threads, 1, 1, 0, stream.handle, parameters, 0)
