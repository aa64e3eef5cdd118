"""Runs the reference on every sample, before any build."""

from dataclasses import replace

from routetune.configs import atomic
from routetune.configs.settings import Settings
from routetune.evaluators import tasks
from routetune.evaluators.data.samples.expected import ReferenceRunner
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.gate import verdict
from routetune.evaluators.gate.auto.study import study
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.metrics import AUTO
from routetune.evaluators.gate.scores import baseline
from routetune.evaluators.tasks import filling


def prepare(settings: Settings, workload: Workload) -> None:
    """Fill the workload's folder, and add what the default metric needs if the gate uses it."""
    assert settings.model is not None
    if not workload.is_ready:
        _fill(settings, workload)
    if any(check.metric.name == AUTO for check in Criteria.of(settings, workload.info).checks):
        study(settings.model, workload)


def _fill(settings: Settings, workload: Workload) -> None:
    """The folder appears whole or not at all. If another sweep gets there first, that one stays."""
    with atomic.draft_folder(workload.folder) as folder:
        draft = replace(workload, folder=folder)
        reference = filling.fill(settings, draft)
        if settings.score:
            baseline.store(settings, draft, reference)
        atomic.keep(folder, workload.folder.name)


def require_repeatable(settings: Settings, workload: Workload, criteria: Criteria) -> None:
    """Refuse a model whose own random numbers would fail every engine."""
    nodes = workload.info.random_nodes
    if not nodes:
        return
    model = ReferenceRunner(replace(settings, reference=()), workload.info)
    try:
        model.run(workload.inputs(0), "a sample")  # A new session may begin with the same draws.
        task = tasks.over_function(lambda inputs, _: model.run(inputs, "a sample"), workload)
        again = verdict.check(task, workload, criteria, calibrated=False)
    except ModelError:  # Only the back end can run it, so the trials must tell.
        return
    if reason := criteria.reason(again):
        raise ModelError(
            f"The model draws random numbers in {some(nodes)}, so even run again as it is, it "
            f"fails the gate: {reason}. Give --inputs that turn the noise off, or export it with "
            "the noise as an input."
        )
