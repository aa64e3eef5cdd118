"""A task over a tiny model, in this process: what a sweep would plan, gate and ship."""

from dataclasses import dataclass
from pathlib import Path

from routetune.configs.settings import Settings, make_settings
from routetune.evaluators import tasks
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate import preparation, verdict
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.tasks.inspection import inspect
from routetune.evaluators.tasks.preparing import prepare
from routetune.session.planning import with_default_score


@dataclass
class Planned:
    settings: Settings
    workload: Workload

    @property
    def criteria(self):
        return Criteria.of(self.settings, self.workload.info)

    def prepared(self):
        preparation.prepare(self.settings, self.workload)
        preparation.require_sound(self.settings, self.workload, self.criteria)
        return self

    def task(self, spoil=lambda inputs, outputs: outputs):
        """Over the reference, whose outputs `spoil` may change."""
        reference = Reference(self.settings.model)
        return tasks.over_function(lambda x, _: spoil(x, reference.run(x)), self.workload)

    def accuracy(self, *spoil):
        return verdict.check(self.task(*spoil), self.workload, self.criteria, calibrated=False)

    def reason(self, *spoil):
        return self.criteria.reason(self.accuracy(*spoil))


def planned(model, inputs, **options):
    settings = make_settings(None, {"model": model, "inputs": inputs, **options})
    settings = prepare(settings, [model.parent], Path("store"))
    info = inspect(settings)
    folder = Path(f"workload-{len(list(Path().glob('workload-*')))}")
    return Planned(with_default_score(settings, info), Workload(folder, info))
