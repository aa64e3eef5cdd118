"""The jobs that give each layer its roofline. Each imports its runtime as it runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from routetune.evaluators.analysis.roofline import Copy, Work
from routetune.evaluators.backends import watch
from routetune.evaluators.backends.base import Backend
from routetune.evaluators.backends.results import Layer
from routetune.evaluators.data.samples.workload import Workload
from routetune.workers.jobs import ReadsModels


@dataclass(frozen=True)
class MeasureProducts:
    """Returns the operations a second of a large product in one precision."""

    backend: Backend
    gpu_uuid: str | None
    precision: str
    doing = "measuring the device's arithmetic"

    def run(self) -> float:
        from routetune.evaluators.analysis import peaks

        with watch.gpu_lock(self.gpu_uuid, exclusive=True):
            return peaks.operations_per_s(self.backend, self.precision)


@dataclass(frozen=True)
class MeasureCopies:
    """Returns the rate of copies, from small to large."""

    backend: Backend
    gpu_uuid: str | None
    doing = "measuring the device's memory"

    def run(self) -> list[Copy]:
        from routetune.evaluators.analysis import peaks

        with watch.gpu_lock(self.gpu_uuid, exclusive=True):
            return peaks.copies(self.backend)


@dataclass(frozen=True)
class NameNodes(ReadsModels):
    """Returns the path of the model, or of a copy, in which each node has a name of its own.

    A runtime tells which nodes a layer covers only by their names.
    """

    model: Path
    workload: Workload
    target: Path
    doing = "reading the model"

    def run(self) -> Path:
        from routetune.evaluators.analysis import subgraphs
        from routetune.evaluators.model import files

        model = files.load(self.model)
        names = {node.name for node in model.graph if node.name}
        if len(names) == len(model.graph) and not model.functions:
            return self.model
        self.target.parent.mkdir()
        files.save(subgraphs.load(self.model, self.workload.info), self.target)
        return self.target


@dataclass(frozen=True)
class CountWork(ReadsModels):
    """Returns each layer's work at the heaviest profile, and the share of arithmetic in none."""

    model: Path
    layers: Sequence[Layer]
    workload: Workload
    batch: int | None
    doing = "counting each layer's work"

    def run(self) -> tuple[list[Work | None], float]:
        from routetune.evaluators.analysis import subgraphs, work

        info = self.workload.info
        heaviest = max(range(len(info.profiles)), key=lambda number: info.profiles[number].weight)
        inputs = self.workload.timed_inputs(self.batch, heaviest)
        return work.of_layers(subgraphs.load(self.model, info), self.layers, inputs, info.plugins)
