"""Runs the reference on every sample, before any build."""

import os
import shutil
from dataclasses import replace

from routetune.configs.settings import Settings
from routetune.evaluators.model.prompts import Steps
from routetune.evaluators.model.supply import Samples
from routetune.evaluators.model.workload import Workload


def prepare(settings: Settings, workload: Workload) -> None:
    """Fill the workload's folder. It appears whole or not at all."""
    if workload.is_ready:
        return
    draft = replace(workload, folder=workload.folder.with_suffix(f".{os.getpid()}"))
    draft.folder.mkdir(parents=True, exist_ok=True)
    try:
        info = workload.info
        source = Steps(settings, info) if info.decoder else Samples(settings, info)
        samples = []
        for index, entry in enumerate(source.entries()):
            if entry.sample.gates and entry.reference is None:
                draft.write(
                    index, entry.inputs, source.oracle.run(entry.inputs, entry.sample.label)
                )
            else:
                draft.write(index, entry.inputs, entry.reference)
            samples.append(entry.sample)
        draft.finish(samples)
        if not workload.is_ready:  # Another sweep may have got there first.
            shutil.rmtree(workload.folder, ignore_errors=True)
            draft.folder.rename(workload.folder)
    finally:
        shutil.rmtree(draft.folder, ignore_errors=True)
