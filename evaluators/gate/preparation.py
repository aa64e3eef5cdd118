"""Runs the reference on every sample, before any build."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from routetune.configs import atomic
from routetune.configs.errors import about
from routetune.configs.options import OPTIONS
from routetune.configs.settings import Settings
from routetune.evaluators import tasks
from routetune.evaluators.data.samples import neighbours
from routetune.evaluators.data.samples.expected import ReferenceRunner
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.errors import ModelError, UnfitScore, some
from routetune.evaluators.gate import verdict
from routetune.evaluators.gate.auto.study import study
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.gate.metrics import AUTO
from routetune.evaluators.gate.scores import baseline
from routetune.evaluators.gate.scores.stored import outputs_read
from routetune.evaluators.tasks import filling


def prepare(settings: Settings, workload: Workload) -> None:
    """Fill the workload's folder, and add what the gate's checks need if it lacks that."""
    assert settings.model is not None
    reference = ReferenceRunner(settings, workload.info)
    if not workload.is_ready:
        # The folder appears whole or not at all. If another sweep gets there first, that one stays.
        with atomic.draft_folder(workload.folder) as folder:
            draft = replace(workload, folder=folder)
            reference = filling.fill(settings, draft)
            if settings.score:
                with _fitting(settings):
                    baseline.store(settings, draft, reference)
            atomic.keep(folder, workload.folder.name)
    criteria = Criteria.of(settings, workload.info)
    if criteria.keeps_rows_apart:
        neighbours.store(settings.model, workload, reference)
    del reference  # The study opens copies of its own.
    checks = criteria.beside(outputs_read(workload, criteria.score)).checks
    if any(check.metric.name == AUTO for check in checks):
        study(settings.model, workload)


def require_sound(settings: Settings, workload: Workload, criteria: Criteria) -> None:
    """Refuse a gate that no engine could pass, or that a useless one would."""
    _require_repeatable(settings, workload, criteria)
    if not criteria.score:
        return
    if not criteria.score.stands_alone:
        with _fitting(settings):
            baseline.Baseline.load(workload).require_telling(criteria.score)
    scored = outputs_read(workload, criteria.score)
    names = {check.name for check in criteria.beside(scored).checks}
    for option in ("metric", "threshold", "mismatch_rate"):
        if any(not (name in names if name else names) for name in getattr(settings, option)):
            raise ModelError(
                f"The score judges {some(scored)}, so {OPTIONS[option].flag} would do nothing. "
                "Bound the score with --max-drop or --min-score. To hold an output to a metric "
                "too, name it in a new sweep, as in --threshold OUTPUT=0.05."
            )


@contextmanager
def _fitting(settings: Settings) -> Iterator[None]:
    """A score that the user neither named nor bounded may give way to the default metric."""
    try:
        with about("labels" if settings.labels else "score"):
            yield
    except ModelError as error:
        if settings.score_is_default and settings.max_drop is None and settings.min_score is None:
            raise UnfitScore(str(error)) from None
        raise


def _require_repeatable(settings: Settings, workload: Workload, criteria: Criteria) -> None:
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
