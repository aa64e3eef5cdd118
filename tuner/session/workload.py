"""Makes a plan's samples and references ready in the work folder."""

from routetune.configs.atomic import discard_folder
from routetune.configs.disk import writing
from routetune.configs.errors import MachineError, about
from routetune.configs.notes import Note
from routetune.evaluators.backends import watch
from routetune.evaluators.data.samples.workload import Workload
from routetune.session.plan import Plan
from routetune.session.seal import is_whole, seal
from routetune.session.survey import run_all
from routetune.storage.activity import take_up
from routetune.storage.folder import WorkFolder
from routetune.workers import jobs
from routetune.workers.executor import Executor, JobFailure


def workload_of(plan: Plan, folder: WorkFolder) -> Workload:
    """The plan's workload, ready or not."""
    return Workload(folder.workload(plan.workload_name), plan.model)


def prepare_workload(plan: Plan, folder: WorkFolder, executor: Executor) -> list[str]:
    """Store the samples and references, unless they are there whole. Return the gate's warnings."""
    workload = workload_of(plan, folder)
    with writing(workload.folder):
        workload.folder.parent.mkdir(parents=True, exist_ok=True)
        take_up(workload.folder)
        if workload.folder.exists() and not is_whole(workload):
            discard_folder(workload.folder)
    job = jobs.prepare(plan.settings, workload, plan.criteria)
    (warnings,) = run_all(executor, [job], plan.settings)
    if isinstance(warnings, JobFailure):
        with about("dim"):
            raise MachineError(
                f"The reference could not be computed: {warnings}. Use smaller shapes, or give the "
                "expected outputs with --inputs and --reference."
            )
    seal(workload)
    return [*workload.warnings, *warnings]


def prepare_sweep(
    plan: Plan, folder: WorkFolder, executor: Executor
) -> tuple[list[str], list[str]]:
    """Make the workload ready. Return the sweep's notes, and those of them that are warnings."""
    warnings = prepare_workload(plan, folder, executor)
    notes = [
        *warnings,
        *plan.settings.notes,
        *plan.model.notes,
        *plan.notes_on_the_builder,
        *_notes_on_the_runtime(plan),
        *_notes_on_the_samples(plan, workload_of(plan, folder)),
        *watch.gpu_state(plan.machine, executor.live_workers).notes,
    ]
    return notes, warnings


def _notes_on_the_runtime(plan: Plan) -> list[str]:
    notes = list(plan.catalog.notes) if plan.settings.routes is None else []
    notes += [
        f"{each.route} is tried first, since it won sweep {each.sweep}."
        for each in plan.warm_starts
    ]
    if plan.model.opset < plan.backend.oldest_opset:
        notes.append(
            f"Opset {plan.model.opset} is too old for {plan.backend.name}, so every route starts "
            "from an upgraded copy. The gate holds it to the original's outputs."
        )
    if plan.settings.ray and plan.backend.device != "cpu":
        notes.append("On a Ray cluster, throttling and other users of the GPUs are not watched.")
    if plan.backend.device == "cpu" and plan.precisions & {"fp16", "mixed"}:
        notes.append("A CPU computes fp16 in fp32, so this says nothing of overflow on a GPU.")
    return notes


def _notes_on_the_samples(plan: Plan, workload: Workload) -> list[str]:
    notes = list(workload.notes)
    if not plan.settings.inputs:
        notes.append(Note.GENERATED_INPUTS.value)
    elif any(sample.gates and sample.is_generated for sample in workload.samples):
        notes.append(
            "Any min, opt or max shapes that no sample has are checked with generated inputs."
        )
    return notes
