"""Makes ONNX Runtime sessions that are on the device asked for, or fail."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime as ort

from routetune.evaluators.backends.base import Options
from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.model import plugins

LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
NO_GRAPH = "-1"
"""The `gpu_graph_id` of a call that is not recorded."""
_NO_KERNEL = re.compile(r"implementation for (?:the node [^\n]*:)?(\w+)\(\d+\)")


@contextmanager
def failures(action: str) -> Iterator[None]:
    """Turn an error into a RouteFailure that says what ONNX Runtime could not do.

    Put it around calls into ONNX Runtime only: its errors share no base class.
    """
    try:
        yield
    except Exception as error:
        operators = tuple(_NO_KERNEL.findall(str(error)))
        cause = first_line(error)
        raise RouteFailure(f"ONNX Runtime could not {action}: {cause}", operators) from error


def session_options(options: Options, libraries: Sequence[str]) -> Any:
    """Return the session options for an engine's run settings.

    An engine is optimised already, and is run just as it is. With `layout`, ONNX Runtime also
    lays it out for the processor that opens it.
    """
    settings = ort.SessionOptions()
    settings.graph_optimization_level = LEVELS["all" if options.get("layout") == "on" else "none"]
    settings.intra_op_num_threads = int(options.get("threads", 0))
    # Threads that spin on after a call would slow whichever engine is timed next.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    plugins.add_to_onnxruntime(settings, libraries)
    return settings


def provider_options(options: Options) -> dict[str, str]:
    """Return the CUDA provider's options for an engine's run settings."""
    return {
        "use_tf32": "0" if options.get("tf32") == "off" else "1",
        "prefer_nhwc": "1" if options.get("prefer_nhwc") == "on" else "0",
    }


def create(model: Path, device: str, settings: Any, cuda_options: Options) -> Any:
    """Return an `InferenceSession` of the model on that device, or raise RouteFailure."""
    session = load(model, device, settings, cuda_options)
    require_device(session, device)
    return session


def load(model: Path, device: str, settings: Any, cuda_options: Options) -> Any:
    """Return an `InferenceSession`, which is on the CPU if CUDA did not start."""
    providers: list[Any] = ["CPUExecutionProvider"]
    if device != "cpu":
        _load_cuda_libraries()
        index = device.partition(":")[2]
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": index, **cuda_options}))
    with failures("load it"):
        return ort.InferenceSession(str(model), settings, providers=providers, enable_fallback=0)


def require_device(session: Any, device: str) -> None:
    """Raise RouteFailure if the session fell back to the CPU, which ONNX Runtime only logs."""
    if device != "cpu" and "CUDAExecutionProvider" not in session.get_providers():
        raise RouteFailure(
            "its CUDA provider did not load; pip install '.[cuda]' adds the libraries it needs"
        )


@cache
def _load_cuda_libraries() -> None:
    ort.preload_dlls()
