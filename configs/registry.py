"""The back ends and search strategies that a sweep may name. Each is one line here.

They are listed by module, so that a name is checked, and help is printed, without importing any.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class BackendEntry:
    """Where a back end is written, and the kinds of device that it can be asked for."""

    module: str
    """Within `routetune.evaluators.backends`. It defines `create(name, device, plugins)`."""
    devices: tuple[str, ...]


# In the order in which `--backend auto` prefers them.
BACKENDS = {
    "tensorrt": BackendEntry("trt.backend", ("cuda",)),
    "tensorrt-rtx": BackendEntry("trt.backend", ("cuda",)),
    "onnxruntime": BackendEntry("ort.backend", ("cuda", "cpu")),
}

# Each is a module of `routetune.routes.strategies`, with `_` for `-`, that defines `STRATEGY`.
SEARCHES = ("auto", "full", "fast", "mixed", "mixed-fast", "tpe", "likeliest", "ablation")
