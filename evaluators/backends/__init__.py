"""The back ends. Importing one loads no runtime: only its worker-side methods do."""

from routetune.evaluators.backends.base import Backend
from routetune.evaluators.backends.ort import OnnxRuntime
from routetune.evaluators.backends.trt import TensorRT


def candidates(name: str = "auto", device: str | None = None) -> list[Backend]:
    """The back ends that fit a request, best first."""
    gpu = device or "cuda:0"
    ranked: list[Backend] = [OnnxRuntime("cpu")] if device in (None, "cpu") else []
    if device != "cpu":
        ranked[:0] = [TensorRT("tensorrt", gpu), TensorRT("tensorrt-rtx", gpu), OnnxRuntime(gpu)]
    return [backend for backend in ranked if name in ("auto", backend.name)]
