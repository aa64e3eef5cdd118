"""The kinds of request that a model answers. Each is a folder here whose `task.py` has `TASK`."""

from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from routetune.evaluators.data.samples.workload import Workload
    from routetune.evaluators.model.specs import ModelInfo
    from routetune.evaluators.model.tensors import Tensors
    from routetune.evaluators.tasks.base import Task

# A model has the first of these that recognises it.
NAMES = (
    "generate",
    "transcribe",
    "embed",
    "tensors",
)


def named(name: str) -> "type[Task]":
    """The task of that name."""
    task: type[Task] = import_module(f"{__name__}.{name}.task").TASK
    return task


def every() -> "Iterator[type[Task]]":
    """All the tasks."""
    return map(named, NAMES)


def of(info: "ModelInfo") -> "type[Task]":
    """The task of a model that has been inspected."""
    return named(info.task).for_model(info)


def over_function(function: "Callable[[Tensors, int], Tensors]", workload: "Workload") -> "Task":
    """A workload's task, with a function such as the reference in place of an engine."""
    from routetune.evaluators.backends.program import Program

    return of(workload.info)(Program.calling(function), workload.info, workload.folder)


def recognise(info: "ModelInfo", processor_folder: Path | None) -> str:
    """The name of the task that suits a model, and the processor that it has."""
    from routetune.evaluators.data.raw.processor import PROCESSOR, Processor

    processor = Processor()
    if processor_folder and (processor_folder / PROCESSOR).is_file():
        processor = Processor.load(processor_folder)
    return next(name for name in NAMES if named(name).recognises(info, processor))
