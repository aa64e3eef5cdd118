"""A program: the named engines that a task calls. A model in one file is a program of one part."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from routetune.evaluators.backends.base import Backend, Options
from routetune.evaluators.backends.runner import Runner

if TYPE_CHECKING:
    from routetune.evaluators.model.tensors import Tensors

MAIN = "model"
"""The name of the only part of a model in one file."""


@dataclass(frozen=True)
class EngineFile:
    """One part's engine on disk, with all that is needed to open it."""

    backend: Backend
    path: Path
    options: Options
    kernels: Path


class Program(dict[str, Runner]):
    """The open engine of each part."""

    @classmethod
    def open(cls, files: Mapping[str, EngineFile]) -> Self:
        """Open every part, or raise RouteFailure with none left open."""
        program = cls()
        with ExitStack() as undo:
            undo.callback(program.close)
            for name, file in files.items():
                program[name] = file.backend.open(file.path, file.options, file.kernels)
            undo.pop_all()
        return program

    @classmethod
    def calling(cls, function: "Callable[[Tensors, int], Tensors]") -> Self:
        """A program of one part that is a function of the inputs and a profile's number."""
        return cls({MAIN: FunctionRunner(function)})

    @property
    def notes(self) -> list[str]:
        """Settings that could not take effect."""
        return list(dict.fromkeys(note for runner in self.values() for note in runner.notes))

    def close(self) -> None:
        """Free the engines."""
        while self:
            self.popitem()[1].close()


class FunctionRunner(Runner):
    """Lets a task call the reference as it would an engine. It is never timed."""

    is_on_host = True

    def __init__(self, function: "Callable[[Tensors, int], Tensors]") -> None:
        self.notes = []
        self._function = function

    def infer(self, inputs: Mapping[str, Any], profile: int = 0) -> "Tensors":
        return self._function(dict(inputs), profile)

    def bind(self, inputs: "Tensors", profile: int = 0) -> None:
        """A function has nothing to get ready."""

    def time(self, calls: int) -> NoReturn:
        raise TypeError("a function is not timed")

    def resident(self) -> NoReturn:
        raise TypeError("a function has no memory of its own")

    def close(self) -> None:
        """A function has nothing to free."""
