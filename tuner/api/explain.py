"""Where a trial's engine leaves the reference, why, and the smallest model that shows it."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from routetune.api.documents import SCHEMA, Document, profile_document
from routetune.api.result import WORKDIR, SweepRef, find
from routetune.configs.atomic import replacing
from routetune.configs.errors import MachineError
from routetune.configs.values import PathLike
from routetune.evaluators.analysis.findings import Drift, Piece
from routetune.search.diagnosis import Diagnosis
from routetune.search.listening import Listener, Progress, ignore
from routetune.session import explaining
from routetune.session.records import require_one_file
from routetune.session.session import reopened
from routetune.session.targets import checked_target
from routetune.storage.engines import with_weights
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial
from routetune.workers.executor import JobFailure


@dataclass(frozen=True)
class Explanation:
    """Why one trial's outputs are not the reference's."""

    _sweep: SweepRecord
    trial: Trial
    """The one that was explained."""
    _found: Diagnosis
    path: Path | None
    """The small model, if there is one. Its inputs and right outputs lie beside it."""
    builds: int
    notes: Sequence[str]

    def __repr__(self) -> str:
        return f"<Explanation of trial {self.trial.id}: {self.cause}, at {self.nodes}>"

    @property
    def cause(self) -> str:
        """`kernel`, `rounding`, `rewrite`, `reference` or `none`."""
        return str(self._found.cause)

    @property
    def nodes(self) -> list[str]:
        """The names of the small model's nodes. The error first shows at the last."""
        smallest = self._found.smallest
        return [node.name for node in smallest.piece.nodes] if smallest else []

    def to_json(self) -> Document:
        """The document of `tune explain --json`. An error that is not finite is null."""
        found, machine, recipe = self._found, self._sweep.machine, self.trial.recipe
        assert recipe is not None
        return {
            "schema": SCHEMA,
            "sweep": self._sweep.id,
            "trial": self.trial.id,
            "route": dict(self.trial.route),
            "reason": self.trial.reason,
            "cause": self.cause,
            "sample": found.sample,
            "output": found.output,
            "error": _finite(found.engine.error),
            "rounding_error": _finite(found.rounding.error),
            "first": _drift(found.trail.first) if found.trail else None,
            "largest": [_drift(each) for each in found.trail.largest] if found.trail else [],
            "model": self._small_model(),
            "backend": machine.backend,
            "version": machine.version,
            "hardware": machine.hardware,
            "driver": machine.driver,
            "precision": recipe.precision,
            "rewrites": list(recipe.rewrites),
            "build_settings": dict(recipe.build_options),
            "run_settings": dict(recipe.run_options),
            "builds": self.builds,
            "notes": list(self.notes),
        }

    def _small_model(self) -> Document | None:
        smallest, unfused = self._found.smallest, self._found.unfused
        if smallest is None or self.path is None:
            return None
        piece, errors = smallest.piece, smallest.deviations
        tensor = smallest.wrong_output or max(errors, key=lambda name: errors[name].error)
        _, inputs, reference = _files(self.path)
        return {
            "path": str(self.path),
            "inputs": str(inputs),
            "reference": str(reference),
            "shapes": profile_document(piece.profiles[0]) if piece.profiles else None,
            "nodes": [asdict(node) for node in piece.nodes],
            "shows_it": smallest.wrong_output is not None,
            "tensor": tensor,
            "error": _finite(errors[tensor].error),
            "rounding_error": _finite(piece.rounding[tensor].error),
            "place": errors[tensor].place,
            "only_when_fused": unfused.wrong_output is None if unfused else None,
        }


def explain(
    sweep: SweepRef = None,
    *,
    trial: int | None = None,
    output: PathLike | None = None,
    workdir: PathLike = WORKDIR,
    on_progress: Listener = ignore,
) -> Explanation:
    """Find where an engine leaves the reference, and write the smallest model that does too.

    With no `trial`, it is the one in the widest type that failed the gate, or else the winner.
    With no `output`, the model is written beside the sweep's logs.
    """
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        record = find(ledger, sweep)
        require_one_file(record)
        chosen = explaining.choose(record, ledger.trials(record.id), trial, folder)
        target = folder.logs(record.id) / f"explain-{chosen.id}.onnx"
        if output is not None:
            target = checked_target(output, record, folder)
            for path in _files(target):
                checked_target(path, record, folder)

        def say(doing: str) -> None:
            on_progress(Progress(doing))

        say(f"Explaining trial {chosen.id} ({chosen.route})")
        with reopened(record, folder, ledger) as session:
            try:
                model = session.model_of(chosen)
                diagnoser = explaining.diagnoser(session, chosen, model.path, say)
                found = diagnoser.run()
            except JobFailure as failure:
                raise MachineError(
                    f"Trial {chosen.id} could not be explained: {failure}. Its log is "
                    f"{folder.log(record.id, chosen.id)}."
                ) from None
            if found.smallest:
                _write(found.smallest.piece, target)
    notes = diagnoser.notes
    if model.sha256 != chosen.model_sha256:
        notes.append(f"Rewriting {chosen.route} now gives another model, which is explained here.")
    written = target if found.smallest else None
    return Explanation(record, chosen, found, written, diagnoser.builds, notes)


def _files(model: Path) -> tuple[Path, Path, Path]:
    """The small model, its inputs and its right outputs."""
    return model, model.with_suffix(".inputs.npz"), model.with_suffix(".reference.npz")


def _write(piece: Piece, target: Path) -> None:
    copies = dict(zip(_files(target), (piece.model, piece.inputs, piece.reference), strict=True))
    copies |= {target.with_name(path.name): path for path in with_weights(piece.model)[1:]}
    for copy, source in copies.items():
        with replacing(copy) as draft:
            shutil.copyfile(source, draft)


def _drift(drift: Drift) -> Document:
    return {
        "node": drift.node.name,
        "operator": drift.node.operator,
        "tensor": drift.tensor,
        "error_before": _finite(drift.before),
        "error_after": _finite(drift.after),
        "overflows": drift.overflows,
        "largest_value": drift.largest,
    }


def _finite(error: float) -> float | None:
    return error if math.isfinite(error) else None
