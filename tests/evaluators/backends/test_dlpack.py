"""DLPack, in both directions. Borrowing reads no value, so host memory will do for that."""

from pathlib import Path

import numpy as np
import pytest

from routetune.evaluators.backends import dlpack
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.errors import ModelError
from support import models


class Foreign:
    """A NumPy array that says it is on the first GPU."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return dlpack.CUDA, 0

    def __dlpack__(self, stream, **wishes):
        self.stream = stream
        return self.array.__dlpack__(**wishes)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64", "uint8", "bool"])
@pytest.mark.parametrize("shape", [(), (2, 1, 3), (0, 4)])
def test_an_array_is_borrowed_where_it_lies(dtype, shape):
    foreign = Foreign(np.zeros(shape, dtype))
    assert dlpack.is_on_gpu(foreign) and not dlpack.is_on_gpu(foreign.array)
    tensor, _ = dlpack.borrow("x", foreign, 0, stream=77)
    assert tensor == DeviceTensor(foreign.array.ctypes.data, shape, np.dtype(dtype))
    assert foreign.stream == 77


@pytest.mark.parametrize(
    ("array", "device", "cause"),
    [
        (np.zeros((2, 3)).T, 0, "not contiguous"),
        (np.zeros(2), 1, "Move it to cuda:1"),
        (np.zeros(2, "datetime64[s]"), 0, "cannot be shared"),
    ],
)
def test_what_cannot_be_borrowed(array, device, cause):
    with pytest.raises(ModelError, match=cause):
        dlpack.borrow("x", Foreign(array), device, stream=1)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "int64", "bool"])
@pytest.mark.parametrize("shape", [(), (2, 1, 3), (0, 4)])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_an_output_s_memory_lasts_as_long_as_its_last_user(library, shape, dtype):
    module, released = pytest.importorskip(library), []
    memory = pytest.importorskip("cupy").ones(6, dtype)
    tensor = DeviceTensor(memory.data.ptr, shape, np.dtype(dtype))
    array = dlpack.DeviceArray(tensor, 0, released.append, lambda stream: None)
    taken = module.from_dlpack(array)
    assert taken.tolist() == np.ones(shape, dtype).tolist() and dtype in str(taken.dtype)
    del array
    assert not released or 0 in shape
    del taken
    assert released == [{dlpack.DEFAULT_STREAM}]


@pytest.fixture
def negate():
    """Calls an engine on an array on the GPU, and returns its output."""
    backend = TensorRT("tensorrt-rtx", "cuda:0")
    if problem := backend.probe().problem:
        pytest.skip(problem)
    model = models.build("(float[1024] x) => (float[1024] y)", "y = Neg(x)")
    backend.build(models.save(model, Path("m.onnx")), {}, [], Path("plan"))
    runner = backend.open(Path("plan"), {}, Path("cache"))

    def call(array):
        tensor, _keeper = runner.borrow("x", array)
        return runner.infer({"x": tensor})["y"]

    yield call
    runner.close()


@pytest.mark.gpu
@pytest.mark.parametrize("reads_on", ["the default stream", "another stream"])
def test_a_dropped_output_is_not_written_while_its_stream_still_reads_it(negate, reads_on):
    torch = pytest.importorskip("torch")
    streams = [torch.cuda.default_stream(), torch.cuda.Stream()]
    reader, writer = streams if reads_on == "the default stream" else streams[::-1]
    ones, twos, seen = (torch.full([1024], value, device="cuda") for value in (1.0, 2.0, 0.0))
    for _ in range(3):  # The first calls load kernels and record a graph, which waits for the GPU.
        torch.cuda.synchronize()
        with torch.cuda.stream(reader):
            output = torch.from_dlpack(negate(ones))
            torch.cuda._sleep(100_000_000)
            seen.copy_(output)
            del output
        with torch.cuda.stream(writer):
            later = negate(twos)
        torch.cuda.synchronize()
        assert seen.unique().tolist() == [-1]
        del later


@pytest.mark.gpu
def test_an_output_may_feed_another_call_and_outlive_its_reader_s_stream(negate):
    cupy = pytest.importorskip("cupy")
    values = cupy.arange(1024, dtype="float32")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        twice = cupy.from_dlpack(negate(negate(values)))
        assert twice.tolist() == values.tolist()
    del stream, twice
    assert cupy.from_dlpack(negate(values)).tolist() == (-values).tolist()
