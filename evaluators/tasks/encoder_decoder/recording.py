"""Keeps what each part is given in real runs of the whole, as the samples of its own sweep."""

import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from routetune.evaluators.backends.program import FunctionRunner, Program
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model.tensors import Tensors

INPUTS, CALIBRATION, BATCHES = "inputs", "calibration", "batches"
"""The folders in a workload that hold a folder of calls for each part."""
_SHARES = "shares.json"

Wanted = Callable[[str, int], bool]
"""Whether to save a call, by its part and its number from 0."""


class Recorder:
    """Stands between a task and its parts. It counts and times their calls, and saves some."""

    def __init__(self, parts: Program) -> None:
        self.program = Program(
            {name: FunctionRunner(partial(self._call, name, part)) for name, part in parts.items()}
        )
        self.calls: Counter[str] = Counter()
        self._seconds = dict.fromkeys(parts, 0.0)
        self._saved: defaultdict[Path, set[bytes]] = defaultdict(set)
        self._folder = Path()
        self._wanted: Wanted | None = None

    def begin(self, folder: Path = Path(), wanted: Wanted | None = None) -> None:
        """Count afresh, and from now on save the calls that are wanted."""
        self.calls = Counter()
        self._folder, self._wanted = folder, wanted

    def store_shares(self, workload: Workload) -> None:
        """Keep each part's share of the time so far."""
        total_s = sum(self._seconds.values())
        shares = {name: seconds / total_s for name, seconds in self._seconds.items()}
        (workload.folder / _SHARES).write_bytes(msgspec.json.encode(shares))

    def _call(self, name: str, part: Runner, inputs: Tensors, profile: int) -> Tensors:
        if self._wanted and self._wanted(name, self.calls[name]):
            self._save(self._folder / name, inputs)
        self.calls[name] += 1
        started = time.perf_counter()
        outputs = part.infer(inputs)
        self._seconds[name] += time.perf_counter() - started
        return outputs

    def _save(self, folder: Path, inputs: Tensors) -> None:
        """A call is saved once, so that none can both calibrate an engine and judge it."""
        digest = hashlib.sha256(b"".join(value.tobytes() for value in inputs.values())).digest()
        saved = self._saved[folder]
        if digest not in saved:
            saved.add(digest)
            folder.mkdir(parents=True, exist_ok=True)
            np.savez(folder / f"call-{len(saved)}.npz", **inputs)  # type: ignore[arg-type]


def shares(workload: Workload) -> dict[str, float]:
    """Of the time in all the parts as they were given, that in each. The slowest comes first."""
    stored = msgspec.json.decode((workload.folder / _SHARES).read_bytes(), type=dict[str, float])
    return dict(sorted(stored.items(), key=lambda entry: -entry[1]))
