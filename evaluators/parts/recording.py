"""Keeps what each part is given in real runs of the whole, as the samples of its own sweep."""

import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.parts.model import OpenPart

SUMMARY = "recording.json"


@dataclass(frozen=True)
class Recording:
    """What the reference did with the examples."""

    answers: tuple[str, ...]
    shares: Mapping[str, float]
    """Of the time in all the parts, that in each."""
    timed: tuple[int, ...]
    """The examples on which the whole is timed."""


class Recorder:
    """Stands between a model's loop and its parts. It counts and times calls, and saves some."""

    def __init__(self, parts: Mapping[str, OpenPart]) -> None:
        self.parts = {name: self._watched(name, part) for name, part in parts.items()}
        self.seconds = dict.fromkeys(parts, 0.0)
        self.calls: Counter[str] = Counter()
        self._saved: defaultdict[Path, set[bytes]] = defaultdict(set)
        self._folder = Path()
        self._wanted: Callable[[str, int], bool] = lambda part, call: False

    def begin(self, folder: Path, wanted: Callable[[str, int], bool]) -> None:
        """Count afresh. From now on save the calls that are wanted, by part and number from 0."""
        self.calls = Counter()
        self._folder, self._wanted = folder, wanted

    def _watched(self, name: str, part: OpenPart) -> OpenPart:
        def call(inputs: Tensors) -> Tensors:
            if self._wanted(name, self.calls[name]):
                self._save(self._folder / name, inputs)
            self.calls[name] += 1
            started = time.perf_counter()
            outputs = part.call(inputs)
            self.seconds[name] += time.perf_counter() - started
            return outputs

        return OpenPart(part.inputs, call)

    def _save(self, folder: Path, inputs: Tensors) -> None:
        """A call is saved once, so that none can both calibrate an engine and judge it."""
        digest = hashlib.sha256(b"".join(value.tobytes() for value in inputs.values())).digest()
        saved = self._saved[folder]
        if digest not in saved:
            saved.add(digest)
            folder.mkdir(parents=True, exist_ok=True)
            np.savez(folder / f"call-{len(saved)}.npz", **inputs)  # type: ignore[arg-type]


def spread(lengths: Sequence[int], count: int) -> list[int]:
    """The numbers of so many examples, at even ranks of their lengths. The median comes first."""
    ranked = sorted(range(len(lengths)), key=lengths.__getitem__)
    count = min(count, len(ranked))
    chosen = [ranked[(2 * place + 1) * len(ranked) // (2 * count)] for place in range(count)]
    return [chosen.pop(count // 2), *chosen]
