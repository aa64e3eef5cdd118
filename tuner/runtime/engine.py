"""Runs a bundle's engine in the caller's own process."""

import tempfile
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from routetune.configs import values
from routetune.configs.errors import MachineError
from routetune.configs.values import PathLike
from routetune.evaluators.backends.base import Runner
from routetune.evaluators.errors import ModelError, RouteFailure
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.samples.reading import RawSample
from routetune.runtime.contents import Contents


class LoadedEngine:
    """A bundle's engine, open in this process. Threads may share it, and their calls queue."""

    def __init__(self, contents: Contents, folder: "tempfile.TemporaryDirectory[str]") -> None:
        self.manifest = contents.manifest_json
        self._info = contents.manifest.info
        self._folder = folder
        self._lock = threading.Lock()
        options = contents.manifest.run_settings
        try:
            runner = contents.backend.open(contents.engine, options, contents.kernels)
        except RouteFailure as failure:
            raise MachineError(f"{contents.path} did not open: {failure}.") from None
        self._runner: Runner | None = runner

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, inputs: Mapping[str, Any]) -> Tensors:
        """Return the outputs by name. Shapes must lie in a range that the engine was gated over."""
        sample = RawSample("The call", {name: np.asarray(value) for name, value in inputs.items()})
        tensors = sample.checked(self._info.inputs, "input", lambda spec: None)
        profile = self._profile(tensors)
        with self._lock:
            if self._runner is None:
                raise ModelError("This engine is closed. Load its bundle again.")
            try:
                return self._runner.run(tensors, profile)
            except RouteFailure as failure:
                raise MachineError(f"The call failed: {failure}.") from None

    def close(self) -> None:
        with self._lock:
            if self._runner is not None:
                self._runner.close()
            self._runner = None
            self._folder.cleanup()

    def _profile(self, tensors: Tensors) -> int:
        """Of those that take the inputs, the one that was tuned for the nearest size."""
        profiles, size = self._info.profiles, sum(value.size for value in tensors.values())
        fitting = [number for number, profile in enumerate(profiles) if profile.takes(tensors)]
        if not fitting:
            name = next(n for n, value in tensors.items() if not profiles[0].takes({n: value}))
            bounds = (p.values.get(name) or (p.min[name], p.max[name]) for p in profiles)
            ranges = " or ".join(f"{list(each[0])} to {list(each[-1])}" for each in bounds)
            raise ModelError(
                f"'{name}' ({show_shape(tensors[name].shape)}) is outside what the engine was "
                f"gated for: {ranges}. Sweep again with a wider --dim."
            )
        return min(fitting, key=lambda n: abs(sum(map(np.prod, profiles[n].opt.values())) - size))


def load(
    path: PathLike,
    *,
    device: str | None = None,
    plugins: Sequence[PathLike] = (),
    allow: Collection[str] = (),
) -> LoadedEngine:
    """Check a bundle's checksums and that it fits this machine, then open its engine.

    An engine is native code: load only bundles that you trust. `allow` names differences to
    accept, from "runtime", "device" and "driver".
    """
    folder = tempfile.TemporaryDirectory(prefix="routetune-")
    try:
        libraries = [values.path(each) for each in plugins]
        contents = Contents.unpack(Path(path).expanduser(), Path(folder.name), device, libraries)
        contents.require_fit(contents.backend.describe(), allow)
        return LoadedEngine(contents, folder)
    except BaseException:
        folder.cleanup()
        raise
