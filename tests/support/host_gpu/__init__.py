"""A GPU played by the CPU, so that every line of an engine of steps runs in CI.

ONNX Runtime runs each plan's piece of the graph, over the planned memory. g++ compiles our kernels.
NumPy computes what the calls of cuBLASLt and cuDNN describe. That shows what
we ask of NVIDIA's libraries, and not that they do it: the same tests also run on a GPU.
"""

from routetune.evaluators import backends
from routetune.evaluators.kernels import nvrtc
from support.host_gpu import compiler, driver, plans


def install(monkeypatch):
    """Return the TensorRT back end, with everything below it on the CPU, and that driver."""
    from support.host_gpu import libraries  # Only slow tests may need their wheels.

    cuda = driver.Driver()
    cuda.install(monkeypatch)
    monkeypatch.setattr(nvrtc, "compiled", compiler.compiled)
    libraries.install(monkeypatch, cuda)
    plans.install(monkeypatch, cuda)
    return backends.named("tensorrt-rtx"), cuda
