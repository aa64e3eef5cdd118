"""What `auto` knows of a reference beyond its values, stored beside the workload's samples.

Every file is optional, and is named as a sample's tensors are, so that a bundle carries those of
its sample. What holds for all samples is stored with the timed one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from routetune.configs.atomic import cache_file
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate.auto.table import Moments
from routetune.evaluators.model.tensors import Tensors

Kind = Literal["noise", "moments", "keys", "next", "gain", "tail"]


@dataclass(frozen=True)
class Hints:
    """Each field is by output, and holds only those that it applies to."""

    noise: Tensors = field(default_factory=dict)
    """How far a value may be off by the reference's own rounding."""
    moments: Mapping[str, Moments] = field(default_factory=dict)
    """Of the channels over many samples, where one sample has few rows."""
    tails: Tensors = field(default_factory=dict)
    """How many times further than usual the worst row may lie from the others by rounding."""
    keys: Tensors = field(default_factory=dict)
    """What the graph ranked the rows by, then the keys of the runners-up; the best is highest.

    The rows lie along the last of the keys' axes. An earlier one that is no batch has length 1.
    """
    runners_up: Tensors = field(default_factory=dict)
    """The rows that just missed the cut."""
    gains: Tensors = field(default_factory=dict)
    """For each row, how many times more than others it magnifies rounding. Its error is divided."""

    @classmethod
    def of(cls, workload: Workload) -> "Hints":
        """Those that hold for every sample."""
        timed = workload.timed_index()
        moments = {name: Moments(*each) for name, each in _read(workload, timed, "moments").items()}
        return cls(_read(workload, timed, "noise"), moments, _read(workload, timed, "tail"))

    def at(self, workload: Workload, index: int) -> "Hints":
        """These, and those of one sample."""
        keys = _read(workload, index, "keys")
        runners_up = _read(workload, index, "next") if keys else {}
        return replace(self, keys=keys, runners_up=runners_up, gains=_read(workload, index, "gain"))


def write(workload: Workload, index: int, kind: Kind, arrays: Tensors) -> None:
    """Store arrays by output. Another sweep may be reading, so each file appears whole."""
    for number, spec in enumerate(workload.info.outputs):
        if spec.name in arrays:
            with cache_file(workload.folder / f"{index}.{kind}.{number}.npy") as file:
                np.save(file, arrays[spec.name])


def _read(workload: Workload, index: int, kind: Kind) -> Tensors:
    outputs = enumerate(workload.info.outputs)
    paths = {spec.name: workload.folder / f"{index}.{kind}.{n}.npy" for n, spec in outputs}
    return {name: np.load(path) for name, path in paths.items() if path.exists()}
