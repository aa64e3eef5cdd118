"""The imported TensorRT module, with a logger that remembers its errors."""

import importlib
import re
import sys
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from routetune.evaluators.backends.base import Machine
from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.model import plugins

T = TypeVar("T")

# The call that failed, and places in TensorRT's own source.
_PLACES = re.compile(
    r"^\w+::\w+: Error Code \d+: |\[\w+\.\w+:\d+: \w+\] "
    r"|MyelinCheckException: \S+ |\s+In \w+ at /[^)]*"
)
# Polygraphy draws this in every build, by asking which preview features are on.
_IDLE_WARNING = "profileSharing0806 is on by default"
# Failed assertions that do not say what they mean.
_MEANINGS = {
    r"cudnn_impl.*CHECK\(dtype == (?!.*myelinTypeInt8)": "it has no int8 convolution for this GPU",
    "cuDNN graph compilation failed": "cuDNN cannot compile one of its layers for this GPU",
}


def plain_cause(message: str) -> str:
    """The log keeps the message as it was."""
    meanings = (meaning for sign, meaning in _MEANINGS.items() if re.search(sign, message))
    return next(meanings, None) or first_line(_PLACES.sub("", message))


class Library:
    """A TensorRT module, with a logger that collects its errors."""

    def __init__(self, module: Any) -> None:
        self.trt = module
        self.is_rtx = hasattr(module, "ComputeCapability")
        self.errors: list[str] = []
        self.is_verbose = False
        library = self
        severities = module.ILogger.Severity

        class Logger(module.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if message.startswith(_IDLE_WARNING):
                    return
                if int(severity) <= int(severities.ERROR):
                    library.errors.append(message)
                if library.is_verbose or int(severity) <= int(severities.WARNING):
                    print(f"[TensorRT {severity.name}] {message}", file=sys.stderr)  # noqa: T201

        # TensorRT keeps the first logger that it is given for the life of the process.
        self.logger = Logger()

    def need(self, result: T | None, action: str) -> T:
        """TensorRT reports a failure by returning None or False, and logging the cause."""
        if result is None or result is False:
            raise self.failure(action)
        return result

    def failure(self, action: str, otherwise: str = "see the log") -> RouteFailure:
        """The failure of an action, with the first error logged as its cause."""
        cause = plain_cause(self.errors[0] if self.errors else otherwise)
        self.errors.clear()
        return RouteFailure(f"TensorRT could not {action}: {cause}")

    def describe(self, machine: Machine) -> Machine:
        config_type = self.trt.IBuilderConfig
        updates_caches = hasattr(self.trt.INetworkDefinition, "add_kv_cache_update")
        machine = replace(
            machine,
            version=self.trt.__version__,
            features=["tiling"] if hasattr(config_type, "tiling_optimization_level") else [],
            lacks=() if updates_caches else ("kv_cache_update",),
        )
        if not hasattr(config_type, "all_build_routes"):
            return machine
        try:
            builder = self.trt.Builder(self.logger)
        except TypeError:  # Full TensorRT makes no builder without a GPU that it supports.
            return machine
        return replace(machine, native_knobs=builder.create_builder_config().all_build_routes or "")


@cache
def load(name: str, libraries: tuple[str, ...]) -> Library:
    """Import TensorRT or TensorRT-RTX, and load the plugins into it."""
    library = Library(importlib.import_module(name.replace("-", "_")))
    plugins.add_to_tensorrt(library.trt, library.logger, libraries)
    return library
