"""On a GPU: a decoder's products, by our kernel and by cuBLASLt, and the choice of its tokens.

Each figure is the least time of a CUDA graph. The products are those of a whole step, each with
weights of its own, and with the norms and gates but no attention.

python benchmarks/few_rows.py [products] [choice]
"""

import sys
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import ml_dtypes
import numpy as np
from common import print_table

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.gpu_memory import GpuMemory
from routetune.evaluators.backends.kernel_cache import KernelCache
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.steps.device import Gpu
from routetune.evaluators.generation.choosing import DeviceSampler
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.rules import apply_rules
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.kernels.base import Place
from routetune.evaluators.kernels.few_rows.call import MOST_ROWS
from routetune.evaluators.kernels.few_rows.layers import Layer, Weight, lowered
from routetune.evaluators.kernels.views import FP16, View
from routetune.evaluators.model.generation_settings import Rules

# Layers, the width, that of Q, of Q, K and V together, and of the gate, and the vocabulary.
SHAPES = {
    "1.1B Llama": (22, 2048, 2048, 2560, 5632, 32000),
    "12 of Qwen3-0.6B": (12, 1024, 2048, 4096, 3072, 151936),
}
ROWS = (1, 8, 32, 64)
SAMPLINGS = {
    "greedy": Sampling(),
    "temperature": Sampling(1),
    "top_p": Sampling(1, top_p=0.9),
    "top_k, top_p": Sampling(0.8, 40, 0.9),
    "and penalties": Sampling(0.8, 40, 0.9, repetition_penalty=1.1, presence_penalty=0.5),
    "top_k=2000": Sampling(1, 2000),
}
RANDOM = np.random.default_rng(0)


def least_us(memory, launches):
    replay = memory.stream().capture(lambda: [launch() for launch in launches])
    return 1000 * min(gpu.time_calls([(memory.stream(), replay)], 12).latencies_ms)


def uploaded(memory, array):
    tensor = DeviceTensor(memory.allocate(array.nbytes), array.shape, array.dtype)
    memory.write(tensor.address, array)
    return tensor


class Buffers:
    """Each layer has constants of its own, and all share their temporaries."""

    def __init__(self, memory):
        self.memory, self.place, self.layer = memory, Place(int(memory.stream().handle), {}), 0

    def temporary(self, dtype, *shape, name=""):
        view = View.dense(f"{name} {dtype} {shape}", dtype, shape)
        if view.buffer not in self.place.addresses:
            size_bytes = view.size * np.dtype(dtype).itemsize
            self.place.addresses[view.buffer] = self.memory.allocate(size_bytes)
        return view

    def constant(self, array, dtype=FP16):
        view = View.dense(f"{self.layer} {array.shape}", np.dtype(dtype).name, array.shape)
        if view.buffer not in self.place.addresses:
            tensor = uploaded(self.memory, np.asarray(array, dtype))
            self.place.addresses[view.buffer] = tensor.address
        return view

    def close(self):
        for address in self.place.addresses.values():
            self.memory.free(address)


def layer_of(bits, depth, outputs, **form):
    dtype = {16: np.float16, 8: np.int8, 4: ml_dtypes.int4}[bits]
    matrix = RANDOM.integers(-7, 8, (64, depth), np.int8) / (1024 if bits == 16 else 1)
    scales = np.full((outputs, depth // 64 if bits == 4 else 1), 2**-10, np.float16)
    weight = Weight(
        np.tile(matrix.astype(dtype), (outputs // 64, 1)), scales if bits < 16 else None
    )
    return Layer(weight, epsilon=1e-5, **form)


def layers_of(bits, count, width, queries, packed, inner, vocabulary):
    gain = np.ones(width)
    block = [
        layer_of(bits, width, packed, gain=gain),
        layer_of(bits, queries, width),
        layer_of(bits, width, 2 * inner, gain=gain, activation="silu", is_gated=True),
        layer_of(bits, inner, width),
    ]
    return [*block * count, layer_of(bits, width, vocabulary, gain=gain)]


def step_us(device, buffers, layers, rows):
    launches = []
    for buffers.layer, layer in enumerate(layers):
        outputs, depth = layer.weight.matrix.shape
        x = buffers.temporary(FP16, rows, depth, name="x")
        out = buffers.temporary(FP16, rows, outputs // (1 + layer.is_gated), name="out")
        residual = buffers.temporary(FP16, *out.shape, name="sum") if layer.gain is None else None
        launch = lowered(layer, buffers, x, out, residual).prepare(device, buffers.place)
        launches.append(lambda launch=launch: launch(buffers.place))
    return least_us(buffers.memory, launches)


def products(memory, device):
    table = []
    for bits in MOST_ROWS:
        for name, shape in SHAPES.items():
            table.append([name, str(bits)])
            layers = layers_of(bits, *shape)
            with closing(Buffers(memory)) as buffers:
                for rows in ROWS:
                    times = []
                    for most in (rows, 0):
                        with patch.dict(MOST_ROWS, {bits: most}):
                            times.append(f"{step_us(device, buffers, layers, rows):.0f}")
                    table[-1].append(" / ".join(times))
            print(*table[-1], sep=", ", file=sys.stderr, flush=True)
    print_table(["µs, ours / cuBLASLt", "Bits", *(f"{rows} rows" for rows in ROWS)], table)


def choice_us(memory, vocabulary, rows, sampling, repeats=8):
    """On normal logits, which are flatter than a trained model's, and so slower."""
    logits = uploaded(memory, RANDOM.standard_normal((rows, vocabulary), np.float32))
    ids = uploaded(memory, np.zeros(rows, np.int32))
    requests = [Request([1, 2, 3], 99, sampling.sampler()) for _ in range(rows)]
    for request in requests:
        apply_rules(Rules(), request, 3, sampling)
    places = {request: (row, 3) for row, request in enumerate(requests)}
    with closing(DeviceSampler(memory, vocabulary, rows)) as sampler:
        tables = [uploaded(memory, sampler.settings(places, rows)) for _ in range(repeats)]
        return least_us(memory, [sampler.bind(logits, each, ids) for each in tables]) / repeats


def choice(memory, device):
    table = [
        [f"{vocabulary:,}", str(rows)]
        + [f"{choice_us(memory, vocabulary, rows, each):.1f}" for each in SAMPLINGS.values()]
        for *_, vocabulary in SHAPES.values()
        for rows in (1, 32)
    ]
    print_table(["µs, for a vocabulary of", "Rows", *SAMPLINGS], table)


def main():
    cache = KernelCache(Path("few_rows.cache"))  # It is never saved.
    with closing(GpuMemory("cuda:0", cache)) as memory, Gpu("cuda:0", cache) as device:
        for part in (choice, products):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(memory, device)


if __name__ == "__main__":
    main()
