"""The back ends. Importing one loads no runtime: only its worker-side methods do."""

from importlib import import_module

from routetune.configs.registry import BACKENDS
from routetune.evaluators.backends.base import Backend


def candidates(
    name: str = "auto", device: str | None = None, plugins: tuple[str, ...] = ()
) -> list[Backend]:
    """The back ends that fit a request, best first. Any on a GPU comes before any on the CPU."""
    found = []
    for each_device in [device] if device else ["cuda:0", "cpu"]:
        for each_name, entry in BACKENDS.items():
            if name in ("auto", each_name) and each_device.partition(":")[0] in entry.devices:
                module = import_module(f"{__name__}.{entry.module}")
                found.append(module.create(each_name, each_device, plugins))
    return found


def named(name: str) -> Backend:
    """The back end of this name, on any device, for the sake of its traits."""
    return candidates(name)[0]
