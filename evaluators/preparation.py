"""Runs the reference on every sample, before any build."""

import os
import shutil
from dataclasses import replace

from routetune.configs.settings import Settings
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.gate import verdict
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.samples.collecting import Samples
from routetune.evaluators.samples.expected import Oracle
from routetune.evaluators.samples.prompts import Steps
from routetune.evaluators.samples.workload import Workload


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


def require_repeatable(settings: Settings, workload: Workload, criteria: Criteria) -> None:
    """Refuse a model whose own random numbers would fail every engine."""
    if not (nodes := workload.info.random_nodes):
        return
    oracle = Oracle(replace(settings, reference=()), workload.info)
    try:
        oracle.run(workload.inputs(0), "a sample")  # A new session may begin with the same draws.
        again = verdict.check(
            lambda inputs, _: oracle.run(inputs, "a sample"), workload, criteria, calibrated=False
        )
    except ModelError:  # Only the back end can run it, so the trials must tell.
        return
    if reason := criteria.reason(again):
        raise ModelError(
            f"The model draws random numbers in {some(nodes)}, so even run again as it is, it "
            f"fails the gate: {reason}. Give --inputs that turn the noise off, or export it with "
            "the noise as an input."
        )
