"""Shared libraries of custom operators. One list may serve both runtimes."""

import ctypes
import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from routetune.evaluators.errors import ModelError, first_line


def is_for_onnxruntime(library: str) -> bool:
    """Whether the library has ONNX Runtime's entry point. It is not loaded."""
    try:
        with Path(library).open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    except (OSError, ValueError) as error:
        raise ModelError(f"The plugin {library} cannot be read: {error}. Check the path.") from None
    with content:
        return content.find(b"RegisterCustomOps\0") >= 0


def add_to_onnxruntime(session_options: Any, libraries: Sequence[str]) -> None:
    """Register those of the libraries that are for ONNX Runtime."""
    for library in filter(is_for_onnxruntime, libraries):
        try:
            session_options.register_custom_ops_library(library)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise _unloadable(library, error) from None


def add_to_tensorrt(trt: Any, logger: Any, libraries: Sequence[str]) -> None:
    """Load TensorRT's libraries. Each registers its plugins as it loads, or lists them."""
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(logger, "")
    for library in (each for each in libraries if not is_for_onnxruntime(each)):
        registry = trt.get_plugin_registry()
        creators_before = len(registry.all_creators)
        try:
            loaded = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise _unloadable(library, error) from None
        lists_plugins = hasattr(loaded, "getCreators") or hasattr(loaded, "getPluginCreators")
        # TensorRT also refuses a library that has just registered its plugins by itself.
        is_refused = lists_plugins and registry.load_library(library) is None
        if is_refused and len(registry.all_creators) == creators_before:
            raise _unloadable(library, "TensorRT took none of its plugins")


def _unloadable(library: str, error: object) -> ModelError:
    return ModelError(
        f"The plugin {library} did not load: {first_line(error)}. Build it for this runtime."
    )
