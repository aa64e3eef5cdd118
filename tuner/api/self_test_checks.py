"""The checks of the self-test. Each returns what it saw, or raises CheckFailed or CheckSkipped."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from routetune.api.export import export
from routetune.api.knobs import knobs
from routetune.api.profile import profile
from routetune.api.result import SweepResult
from routetune.api.sweep import sweep
from routetune.api.verify import verify
from routetune.configs.settings import make_settings
from routetune.evaluators import backends
from routetune.evaluators.kernels import libraries
from routetune.evaluators.model.self_test import sample, write_block, write_model
from routetune.storage.folder import WorkFolder
from routetune.storage.states import TrialState

_BATCH = 4
_PASSING = (TrialState.ELIGIBLE, TrialState.DUPLICATE)
# Switches that TensorRT 11.1 to 11.3 have, and that assert nothing about the graph.
_NATIVE_KNOBS = ("-conv_lowering", "-slice_fusion", "-transpose_fusion")


class CheckFailed(Exception):
    """What a check saw, where that is wrong."""


class CheckSkipped(Exception):
    """Why a check cannot run here."""


class Bench:
    """The model, and a work folder of its own for the sweeps of it."""

    def __init__(self, folder: Path, backend: str | None, device: str | None) -> None:
        self.where = {"backend": backend, "device": device}
        make_settings(None, self.where)  # A wrong flag is the user's to mend, not a finding.
        self.folder = folder
        self.work = WorkFolder.at(folder / "work")
        self.tested_on: str | None = None
        self._first: SweepResult | None = None
        write_model(folder / "model.onnx")

    def sweep(self, routes: str, model: str = "model.onnx", /, **options: Any) -> SweepResult:
        """Sweep a model. All sweeps keep to the back end that the first one took."""
        options = {"dim": f"batch={_BATCH}", **self.where, **options}
        result = sweep(self.folder / model, routes, workdir=self.work.root, **options)
        if self._first is None:
            document = result.to_json()
            machine = document["machine"]
            self._first = result
            self.where = {"backend": document["backend"], "device": machine["device"]}
            self.tested_on = f"{document['backend']} {machine['version']} on {machine['hardware']}"
        return result

    def sample_files(self, error: float = 0.0) -> dict[str, Path]:
        """An input and its reference from NumPy, with one element off by `error` of the largest."""
        x, y = sample(_BATCH)
        y[0, 0] += error * np.abs(y).max()
        files = {"inputs": self.folder / "x.npy", "reference": self.folder / f"y-{error}.npy"}
        np.save(files["inputs"], x)
        np.save(files["reference"], y)
        return files

    def first_sweep(self) -> SweepResult:
        """The first sweep, for the checks that go on from a winner."""
        if self._first is None or self._first.winner is None:
            raise CheckSkipped("it needs an engine, and none was built")
        return self._first

    @property
    def backend(self) -> str:
        return str(self.first_sweep().to_json()["backend"])


def _builds(bench: Bench) -> str:
    result = bench.sweep("fusion", **bench.sample_files())
    routes = _require_all_passed(result)
    return f"{routes} routes agree with NumPy; the winner takes {_winner_ms(result)}"


def _half_precision(bench: Bench) -> str:
    if bench.first_sweep().to_json()["machine"]["device"] == "cpu":
        raise CheckSkipped("a CPU computes in fp32")
    result = bench.sweep("precision=fp16 cuda_graph streams=[1|2]", **bench.sample_files())
    return f"{_require_all_passed(result)} routes pass, with and without a CUDA graph and streams"


def _gate(bench: Bench) -> str:
    bench.first_sweep()
    result = bench.sweep("fusion", max_trials=1, **bench.sample_files(error=1.0))
    (trial,) = result.trials
    if trial.state is not TrialState.INACCURATE:
        raise CheckFailed(f"against a wrong reference, the default route is {trial.status}")
    return "an engine is refused when one element of the reference is wrong"


def _profiles(bench: Bench) -> str:
    bench.first_sweep()
    result = bench.sweep("fusion", max_trials=1, dim=None, profile=["batch=1", "batch=2,8,16"])
    _require_all_passed(result)
    times = [f"{each['median_ms']:.3g} ms" for each in result.to_json()["trials"][0]["profiles"]]
    return f"one engine passes at batches of 1 and 2 to 16, in {' and '.join(times)}"


def _native_knobs(bench: Bench) -> str:
    backend = bench.backend
    listed = [knob["name"] for knob in knobs(make_settings(None, bench.where))["knobs"]]
    native = [name for name in listed if name.startswith("-")]
    if not native:
        raise CheckSkipped(f"this {backend} has none: they need TensorRT 11.1 or later")
    chosen = [name for name in _NATIVE_KNOBS if name in native][:2]
    if not chosen:
        raise CheckFailed(f"none of {', '.join(_NATIVE_KNOBS)} is among its {len(native)} knobs")
    result = bench.sweep(" ".join(chosen), search="fast", **bench.sample_files())
    return f"{len(native)} are listed, and {_require_all_passed(result)} routes of them pass"


def _timing_cache(bench: Bench) -> str:
    if backends.named(bench.backend).builds_in_parallel:
        raise CheckSkipped(f"{bench.backend} times no kernels as it builds")
    kept = sorted(bench.work.timing_caches.glob("*.cache"), key=lambda path: path.stat().st_size)
    if not kept:
        raise CheckFailed("the builds left no timing cache in the work folder")
    size_bytes = kept[-1].stat().st_size
    # A new seed makes it a new workload, which is built afresh. A refused cache fails its build.
    _require_all_passed(bench.sweep("fusion", max_trials=1, seed=1, timing_cache=kept[-1]))
    return f"a build takes up the {size_bytes:,} bytes that earlier ones left"


def _kernels(bench: Bench) -> str:
    if not backends.named(bench.backend).takes_kernels:
        raise CheckSkipped("they run between TensorRT's plans")
    if not {"cuDNN", "cuBLASLt"} <= set(libraries.installed()):
        raise CheckSkipped(f"their libraries are not installed. {libraries.INSTALL}")
    write_block(bench.folder / "block.onnx")
    result = bench.sweep("precision=fp16 kernels=on", "block.onnx", dim=None)
    _require_all_passed(result)
    recipe, target = result.trials[-1].recipe, bench.folder / "block.tune"
    assert recipe is not None
    export(
        result, output=target, format="bundle", trial=result.trials[-1].id, workdir=bench.work.root
    )
    verify(target)
    return f"{', '.join(recipe.rewrites)} pass, also from a bundle in a new process"


def _layer_times(bench: Bench) -> str:
    layers = profile(bench.first_sweep(), workdir=bench.work.root).winner.layers
    if not any(layer.time_ms > 0 and layer.nodes for layer in layers):
        raise CheckFailed(f"none of {len(layers)} layers has both a time and an ONNX node")
    return f"{len(layers)} layers are timed"


def _export(bench: Bench) -> str:
    target = bench.folder / "winner.tune"
    export(bench.first_sweep(), output=target, format="bundle", workdir=bench.work.root)
    return f"a bundle passes in a new process, with loss {verify(target)['loss']:.2g}"


def _require_all_passed(result: SweepResult) -> int:
    for trial in result.trials:
        if trial.state not in _PASSING:
            raise CheckFailed(f"{trial.route} is {trial.status}: {trial.reason}")
    return len(result.trials)


def _winner_ms(result: SweepResult) -> str:
    return f"{result.require_winner().median_ms:.3g} ms"


CHECKS: dict[str, Callable[[Bench], str]] = {
    "builds": _builds,
    "fp16 and streams": _half_precision,
    "the gate": _gate,
    "profiles": _profiles,
    "native knobs": _native_knobs,
    "the timing cache": _timing_cache,
    "layer times": _layer_times,
    "export": _export,
    "kernels": _kernels,
}
