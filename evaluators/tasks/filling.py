"""Fills a workload with samples and their references, one at a time."""

import shutil

from routetune.configs.settings import Settings
from routetune.evaluators import tasks
from routetune.evaluators.data.raw.store import processor_files
from routetune.evaluators.data.samples import branches
from routetune.evaluators.data.samples.draft import Draft
from routetune.evaluators.data.samples.expected import ReferenceRunner
from routetune.evaluators.data.samples.workload import Workload


def fill(settings: Settings, workload: Workload) -> ReferenceRunner:
    """Write a whole workload into its empty folder, and return what computed its references."""
    for path in processor_files(settings.processor_folder).values():
        shutil.copyfile(path, workload.folder / path.name)
    draft = Draft(settings, workload)
    tasks.of(workload.info).collect(draft)
    workload.finish(draft.samples)
    is_counted = settings.counted or workload.info.parts  # As the raw data that the user gave.
    if not is_counted and (read := workload.samples_read):
        counted = "1 sample was" if read == 1 else f"{read:,} samples were"
        workload.add_notes([f"{counted} read."])
    workload.add_notes(draft.reader.notes)
    if not workload.info.parts:
        assert settings.model is not None
        workload.add_warnings(branches.warnings(settings.model, workload))
    return draft.reference
