"""The jobs that give each layer its roofline. Each imports its runtime as it runs."""

from collections.abc import Sequence
from pathlib import Path

from routetune.evaluators.analysis.roofline import Copy, Work
from routetune.evaluators.backends.base import Backend
from routetune.evaluators.backends.results import Layer
from routetune.evaluators.data.samples.workload import Workload
from routetune.workers.executor import job


@job("measuring the device's arithmetic")
def measure_products(backend: Backend, gpu_uuid: str | None, precision: str) -> float:
    """Return the operations a second of a large product in one precision."""
    from routetune.evaluators.analysis import peaks

    return peaks.operations_per_s(backend, gpu_uuid, precision)


@job("measuring the device's memory")
def measure_copies(backend: Backend, gpu_uuid: str | None) -> list[Copy]:
    """Return the rate of copies, from small to large."""
    from routetune.evaluators.analysis import peaks

    return peaks.copies(backend, gpu_uuid)


@job("reading the model", reads_models=True)
def name_nodes(path: Path, workload: Workload, target: Path) -> Path:
    """Return the path of the model, or of a copy, in which each node has a name of its own.

    A runtime tells which nodes a layer covers only by their names.
    """
    from routetune.evaluators.analysis import subgraphs
    from routetune.evaluators.model import files

    model = files.load(path)
    names = {node.name for node in model.graph if node.name}
    if len(names) == len(model.graph) and not model.functions:
        return path
    target.parent.mkdir()
    files.save(subgraphs.load(path, workload.info), target)
    return target


@job("counting each layer's work", reads_models=True)
def count_work(
    model: Path, layers: Sequence[Layer], workload: Workload, batch: int | None
) -> tuple[list[Work | None], float]:
    """Return each layer's work at the heaviest profile, and the share of arithmetic in none."""
    from routetune.evaluators.analysis import subgraphs, work

    info = workload.info
    heaviest = max(range(len(info.profiles)), key=lambda number: info.profiles[number].weight)
    inputs = workload.timed_inputs(batch, heaviest)
    return work.of_layers(subgraphs.load(model, info), layers, inputs, info.plugins)
