"""Makes ONNX Runtime sessions that are on the device asked for, or fail."""

import errno
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime as ort

from routetune.evaluators import plugins
from routetune.evaluators.backends.base import Options
from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.model import files
from routetune.evaluators.model.specs import LARGEST_SINGLE_FILE_BYTES, WEIGHTS_PREFIX

_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_NO_KERNEL = re.compile(r"implementation for (?:the node [^\n]*:)?(\w+)\(\d+\)")


@contextmanager
def failures(action: str) -> Iterator[None]:
    """Put around calls into ONNX Runtime only: its errors share no base class."""
    try:
        yield
    except Exception as error:
        operators = tuple(_NO_KERNEL.findall(str(error)))
        cause = first_line(error)
        raise RouteFailure(f"ONNX Runtime could not {action}: {cause}", operators) from error


def optimize(model: Path, device: str, level: str, libraries: Sequence[str], engine: Path) -> None:
    options = session_options({}, libraries)
    options.graph_optimization_level = _LEVELS[level]
    options.optimized_model_filepath = str(engine)
    options.add_session_config_entry("session.disable_prepacking", "1")  # Opening does that.
    sources = [model, *model.parent.glob(f"{WEIGHTS_PREFIX}*")]
    size_bytes = sum(path.stat().st_size for path in sources)
    if size_bytes > LARGEST_SINGLE_FILE_BYTES:
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, files.DRAFT_WEIGHTS)
    try:
        create(model, device, options, {})
    except RouteFailure:
        # It reports a full disk as a fault of the model.
        if shutil.disk_usage(engine.parent).free < size_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(engine)) from None
        raise
    if engine.with_name(files.DRAFT_WEIGHTS).exists():
        files.name_weights(engine)


def session_options(options: Options, libraries: Sequence[str]) -> Any:
    """An engine is optimised already, and is run just as it is."""
    settings = ort.SessionOptions()
    settings.graph_optimization_level = _LEVELS["none"]
    settings.intra_op_num_threads = int(options.get("threads", 0))
    # Threads that spin on after a call would slow whichever engine is timed next.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    plugins.add_to_onnxruntime(settings, libraries)
    return settings


def provider_options(options: Options) -> dict[str, str]:
    return {
        "use_tf32": "0" if options.get("tf32") == "off" else "1",
        "prefer_nhwc": "1" if options.get("prefer_nhwc") == "on" else "0",
    }


def create(model: Path, device: str, settings: Any, cuda_options: Options) -> Any:
    providers: list[Any] = ["CPUExecutionProvider"]
    if device != "cpu":
        _load_cuda_libraries()
        index = device.partition(":")[2]
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": index, **cuda_options}))
    with failures("load it"):
        session = ort.InferenceSession(str(model), settings, providers=providers, enable_fallback=0)
    if device != "cpu" and "CUDAExecutionProvider" not in session.get_providers():
        raise RouteFailure(
            "its CUDA provider did not load; pip install '.[cuda]' adds the libraries it needs"
        )
    return session


@cache
def _load_cuda_libraries() -> None:
    ort.preload_dlls()
