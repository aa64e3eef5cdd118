"""Fills a workload with samples and their references, one at a time."""

from routetune.configs.settings import Settings
from routetune.evaluators.data.samples import branches
from routetune.evaluators.data.samples.collecting import Collector
from routetune.evaluators.data.samples.draft import Draft
from routetune.evaluators.data.samples.expected import ReferenceRunner
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.tasks.generate.collecting import PromptCollector


def fill(settings: Settings, workload: Workload) -> ReferenceRunner:
    """Write a whole workload into its empty folder, and return what computed its references."""
    assert settings.model is not None
    draft = Draft(settings, workload)
    if workload.info.decoder:
        PromptCollector(draft, workload.info.decoder).collect()
    else:
        Collector(draft).collect()
    workload.finish(draft.samples)
    if read := workload.samples_read:
        counted = "1 sample was" if read == 1 else f"{read:,} samples were"
        workload.add_notes([f"{counted} read from --inputs."])
    workload.add_notes(draft.reader.notes)
    workload.add_warnings(branches.warnings(settings.model, workload))
    return draft.reference
