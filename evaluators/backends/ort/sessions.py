"""Makes ONNX Runtime sessions that are on the device asked for, or fail."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime as ort

from routetune.evaluators.backends.base import Options
from routetune.evaluators.errors import InputsRefused, RouteFailure, first_line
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
        is_refusal = isinstance(error, ort.capi.onnxruntime_pybind11_state.InvalidArgument)
        failure = InputsRefused if is_refusal else RouteFailure
        raise failure(f"ONNX Runtime could not {action}: {cause}", operators) from error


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


def create_lean(model: Path, device: str, settings: Any, cuda_options: Options) -> Any:
    """The same on a GPU, for a session that takes little more memory than it uses.

    Its arena doubles by default, which can triple what an engine holds. So the weights stay out of
    it, and it grows exactly where shapes are fixed. With shapes that grow from call to call, as a
    cache does, exact pieces would never be used again.
    """
    settings.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    settings.enable_mem_pattern = False  # The second call would add a block beside the first's.
    session = create(model, device, settings, cuda_options)
    if not all(isinstance(size, int) for each in session.get_inputs() for size in each.shape):
        return session
    del session  # Only a session tells the shapes, and its arena is set as it is made.
    exact = {**cuda_options, "arena_extend_strategy": "kSameAsRequested"}
    return create(model, device, settings, exact)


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


def read_on_host(session: Any) -> list[str]:
    """The inputs that a CUDA session wants in the host's memory, such as an If's or a Slice's."""
    if "CUDAExecutionProvider" not in session.get_providers():
        return []
    places = zip(session.get_inputs(), session.get_input_memory_infos(), strict=True)
    on_host = [each.name for each, place in places if place.name != "Cuda"]
    # It does not tell where it wants an optional input.
    return on_host + [each.name for each in session.get_overridable_initializers()]


@cache
def _load_cuda_libraries() -> None:
    ort.preload_dlls()
