"""Chooses the trial to explain, and puts the parts of a diagnosis together."""

from collections.abc import Callable, Sequence
from pathlib import Path

from routetune.configs.errors import ConfigError
from routetune.evaluators import passes
from routetune.search.diagnosis import Diagnoser
from routetune.search.reproducing import Case
from routetune.session.plan import Plan
from routetune.session.session import Session
from routetune.storage.folder import WorkFolder
from routetune.storage.states import TrialState
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial
from routetune.workers.explain_jobs import Runtime

_WIDEST_FIRST = ("fp32", "fp16", "bf16")


def choose(
    record: SweepRecord, trials: Sequence[Trial], number: int | None, folder: WorkFolder
) -> Trial:
    """The trial of that number, or else the most surprising one that failed the gate.

    That is the one in the widest type, with the shortest route. If none failed, it is the winner.
    """
    if number is not None:
        return _numbered(record, trials, number, folder)
    gated = [trial for trial in trials if _was_gated(trial)]
    failed = [trial for trial in gated if trial.state is TrialState.INACCURATE]
    if failed:
        return min(failed, key=lambda trial: (_narrowness(trial), len(trial.route), trial.id))
    if not gated:
        raise ConfigError(
            f"No engine of sweep {record.id} has been run, so there are no outputs to explain. "
            f"`tune show {record.id}` says why."
        )
    winner = record.finals.winner if record.finals else None
    return next((trial for trial in gated if trial.id == winner), gated[0])


def diagnoser(session: Session, trial: Trial, model: Path, say: Callable[[str], None]) -> Diagnoser:
    """Ready to examine a trial whose engine was built from `model`."""
    recipe = trial.recipe
    assert recipe is not None
    wholes = (name for name, each in passes.kernels().items() if each.takes_all)
    if whole := [name for name in wholes if name in recipe.rewrites]:
        raise ConfigError(
            f"Trial {trial.id} has {whole[0]}, which runs only the whole model, so no part of it "
            "can be tried alone. Explain a trial without it, with --trial."
        )
    plan, workload = session.plan, session.workload
    if not workload.gated(calibrated=recipe.is_8_bit):
        raise ConfigError(
            f"Sweep {session.id} keeps no reference outputs to compare with. Sweep without --score."
        )
    options = {**recipe.build_options, **recipe.run_options}
    uses_tf32 = plan.backend.device != "cpu" and options.get("tf32") != "off"
    # In a model that came quantized, any small difference moves values to the next level. The
    # rounding of TF32 sets that off just as a right kernel's does.
    tf32 = uses_tf32 or plan.model.fixed_precision is not None
    runtime = Runtime(plan.backend, recipe, plan.machine.gpu_uuid)
    examined = trial.id, runtime, plan.model_path, model, workload, _outputs(plan, trial), tf32
    jobs = session.capacity.jobs if plan.backend.builds_in_parallel else 1
    width = session.executor.devices * jobs
    return Diagnoser(Case(*examined, session.workers, width, session.scratch / "explain", say))


def _numbered(
    record: SweepRecord, trials: Sequence[Trial], number: int, folder: WorkFolder
) -> Trial:
    by_id = {trial.id: trial for trial in trials}
    if number not in by_id:
        raise ConfigError(
            f"Sweep {record.id} has no trial {number!r}. `tune show {record.id}` lists its trials."
        )
    trial = by_id[number]
    if trial.duplicate_of is not None:
        trial = by_id.get(trial.duplicate_of, trial)
    if _was_gated(trial):
        return trial
    if not trial.state.is_finished:
        raise ConfigError(f"Trial {number} has not been run. Run `tune resume {record.id}`.")
    raise ConfigError(
        f"Trial {number} gave no outputs to explain: {trial.reason}. Its log is "
        f"{folder.log(record.id, trial.id)}."
    )


def _was_gated(trial: Trial) -> bool:
    return None not in (trial.accuracy, trial.recipe, trial.model_sha256)


def _narrowness(trial: Trial) -> int:
    assert trial.recipe is not None
    precision = trial.recipe.precision
    return _WIDEST_FIRST.index(precision) if precision in _WIDEST_FIRST else len(_WIDEST_FIRST)


def _outputs(plan: Plan, trial: Trial) -> list[str]:
    """Those that failed the gate. All of them, where it names none."""
    assert trial.accuracy is not None
    losses = trial.accuracy.losses
    failed = [c.output for c in plan.criteria.checks if losses.get(c.name, 0) >= c.threshold]
    return list(dict.fromkeys(failed)) or [spec.name for spec in plan.model.outputs]
