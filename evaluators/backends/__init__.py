"""The back ends. Importing one loads no runtime: only its worker-side methods do."""

from routetune.evaluators.backends.base import Backend
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.backends.trt.backend import TensorRT


def candidates(
    name: str = "auto", device: str | None = None, plugins: tuple[str, ...] = ()
) -> list[Backend]:
    """The back ends that fit a request, best first."""
    gpu = device or "cuda:0"
    ranked: list[Backend] = [OnnxRuntime("cpu", plugins)] if device in (None, "cpu") else []
    if device != "cpu":
        tensorrts = (TensorRT(each, gpu, plugins) for each in ("tensorrt", "tensorrt-rtx"))
        ranked[:0] = [*tensorrts, OnnxRuntime(gpu, plugins)]
    return [backend for backend in ranked if name in ("auto", backend.name)]
