"""The kinds of request that a model answers. Each is a folder here whose `task.py` has `TASK`."""

from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from routetune.configs.errors import ConfigError, suggest

if TYPE_CHECKING:
    from routetune.evaluators.data.samples.workload import Workload
    from routetune.evaluators.model.specs import ModelInfo
    from routetune.evaluators.model.tensors import Tensors
    from routetune.evaluators.tasks.base import Task

# A model has the first of these that recognises it.
NAMES = (
    "generate",
    "transcribe",
    "detect",
    "segment",
    "embed",
    "rerank",
    "classify",
    "tag",
    "tensors",
)


def named(name: str) -> "type[Task]":
    """The task of that name."""
    if name not in NAMES:
        raise ConfigError(
            f"There is no task '{name}'.{suggest(name, NAMES)} Choose from {', '.join(NAMES)}."
        )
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


def recognise(info: "ModelInfo", processor_folder: Path | None, asked: str | None = None) -> str:
    """The name of the task that suits a model and its processor, or of the one that is `asked`."""
    from routetune.evaluators.data.raw.processor import PROCESSOR, Processor

    processor = Processor()
    if processor_folder and (processor_folder / PROCESSOR).is_file():
        processor = Processor.load(processor_folder)
    found = next(name for name in NAMES if named(name).recognises(info, processor))
    if asked and not named(asked).takes(info, processor):
        raise ConfigError(
            f"--task {asked} needs {named(asked).needs}. Leave it out, and the task is {found}."
        )
    return asked or found
