"""The jobs of `tune explain`. Each imports its runtime as it runs."""

import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from routetune.evaluators.analysis.findings import (
    Deviations,
    Piece,
    Selection,
    Subject,
    Trail,
    WorstSample,
)
from routetune.evaluators.backends import watch
from routetune.evaluators.backends.base import Backend
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.passes.recipe import Recipe
from routetune.workers.executor import job


@dataclass(frozen=True)
class Runtime:
    """A back end with one trial's build and run options."""

    backend: Backend
    recipe: Recipe
    gpu_uuid: str | None

    @contextmanager
    def engine_of(self, model: Path, profiles: Sequence[Profile]) -> Iterator[Runner]:
        """Build a model as the trial was built, and open it. Nothing is kept."""
        with tempfile.TemporaryDirectory() as folder:
            engine, cache = Path(folder, "engine"), Path(folder, "cache")
            with watch.build_lock(self.backend, self.gpu_uuid):
                self.backend.build(model, self.recipe.build_options, profiles, engine)
            with closing(self.backend.open(engine, self.recipe.run_options, cache)) as runner:
                yield runner

    def run(self, runner: Runner, inputs: Tensors, profile: int = 0) -> Tensors:
        """Make one call, when no other sweep is timing on this GPU."""
        with watch.gpu_lock(self.gpu_uuid, exclusive=False):
            return runner.infer_as_timed(inputs, profile)


@job("running the whole model")
def find_worst_sample(
    runtime: Runtime, model: Path, workload: Workload, outputs: Collection[str]
) -> WorstSample:
    """Builds the whole model, and finds the sample on which these outputs are most wrong."""
    from routetune.evaluators.analysis.deviation import deviations

    samples = []
    with runtime.engine_of(model, workload.info.profiles) as runner:
        for index, sample in workload.gated(calibrated=runtime.recipe.is_8_bit):
            reference = workload.reference(index)
            right = {name: reference[name] for name in outputs}
            for profile in sample.profiles:
                found = deviations(runtime.run(runner, workload.inputs(index), profile), right)
                samples.append(WorstSample(index, profile, sample.label, found))
    return max(samples, key=lambda sample: max(each.error for each in sample.deviations.values()))


@job("running a part of the model")
def run_piece(runtime: Runtime, piece: Piece) -> Deviations:
    """Builds a piece, and compares its outputs with their right values."""
    from routetune.evaluators.analysis import archives
    from routetune.evaluators.analysis.deviation import deviations

    with runtime.engine_of(piece.model, piece.profiles) as runner:
        outputs = runtime.run(runner, archives.read(piece.inputs))
    found = deviations(outputs, archives.read(piece.reference))
    nodes, rounding = piece.nodes, piece.rounding
    errors = ", ".join(f"{found[n].error:.2g} ({rounding[n].error:.2g})" for n in found)
    span = f"{len(nodes)} nodes, {nodes[0].name} to {nodes[-1].name}"
    print(f"A part of {span}: off by {errors}", file=sys.stderr)  # noqa: T201 - the trial's log
    return found


@job("rewriting the model", reads_models=True)
def write_baseline(source: Path, recipe: Recipe, workload: Workload, target: Path) -> None:
    """Write the model with a recipe's rewrites, before its precision changes."""
    from routetune.evaluators.model import files
    from routetune.evaluators.passes.transform import before_precision

    target.parent.mkdir(parents=True)
    files.save(before_precision(source, recipe, workload), target)


@job("computing the model as it is written", reads_models=True)
def emulate(subject: Subject, path: Path, *, rounds: bool) -> Deviations:
    """Compute a whole model on the CPU with no fusion, and compare it with the reference.

    If it `rounds`, each result is rounded to its written type. Otherwise all is fp32.
    """
    from routetune.evaluators.analysis import emulation, subgraphs
    from routetune.evaluators.analysis.deviation import deviations

    workload, sample = subject.workload, subject.sample
    model = subgraphs.load(path, workload.info)
    model = emulation.rounded(model, tf32=subject.tf32) if rounds else emulation.exact(model)
    right = workload.reference(sample)
    outputs = subgraphs.compute(model, workload.inputs(sample), right, workload.info.plugins)
    return deviations(outputs, right)


@job("reading the model", reads_models=True)
def count_steps(subject: Subject) -> int:
    """Return how many steps the subject's model has."""
    from routetune.evaluators.analysis.pieces import cutter_for

    return len(cutter_for(subject).steps.all)


@job("computing the right values", reads_models=True)
def record_values(subject: Subject, selections: Sequence[Selection], mark_all: bool) -> None:
    """Compute the right values at the ends of some pieces."""
    from routetune.evaluators.analysis.pieces import cutter_for

    cutter_for(subject).record(selections, mark_all=mark_all)


@job("cutting out a part of the model", reads_models=True)
def cut_piece(subject: Subject, selection: Selection, mark_all: bool, folder: Path) -> Piece:
    """Write a piece whose right values have been recorded."""
    from routetune.evaluators.analysis.pieces import cutter_for

    return cutter_for(subject).cut(selection, folder, mark_all=mark_all)


@job("following the error", reads_models=True)
def follow_drift(subject: Subject, output: str) -> Trail | None:
    """Find where an output's error comes from, in the model as it is written."""
    from routetune.evaluators.analysis.drift import follow

    return follow(subject, output)
