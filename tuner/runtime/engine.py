"""Runs a bundle in the caller's own process."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from routetune.configs import values
from routetune.configs.errors import MachineError
from routetune.configs.values import PathLike
from routetune.evaluators import tasks
from routetune.evaluators.backends.program import Program
from routetune.evaluators.data.raw.processor import PROCESSOR, Processor
from routetune.evaluators.errors import InputsRefused, ModelError, RouteFailure
from routetune.evaluators.tasks.itemwise.queue import CLOSED
from routetune.runtime.compiled import CompiledShapes
from routetune.runtime.contents import Contents

_loaded: "weakref.WeakSet[LoadedEngine]" = weakref.WeakSet()


class NoSuchCall(ModelError, AttributeError):
    """A call that belongs to another task than the bundle's."""


class LoadedEngine:
    """A bundle's task over its open program. Threads may share it, and their calls share batches.

    Beside `run`, it has the calls of its own task, such as `embed` or `generate`, and no others.
    """

    def __init__(self, contents: Contents, *, any_shape: bool = False) -> None:
        self.info = info = contents.manifest.info
        self.manifest = contents.manifest_json
        self.task = info.task
        self._is_closed = False
        try:
            program = Program.open(contents.program)
        except RouteFailure as failure:
            raise MachineError(f"{contents.path} did not open: {failure}.") from None
        self._task = tasks.of(info)(program, info, contents.folder, self._turn)
        self._task.allows_any_shape = any_shape
        self.calls = ("run", *self._task.calls)
        self._turn_count = self._task.turns
        self._forget_callers()
        _loaded.add(self)
        self._remove_files = weakref.finalize(self, _remove_own, contents.folder, os.getpid())
        with ExitStack() as undo:
            undo.callback(self.close)
            self._task.warm_shapes()
            for name, each in contents.engines.items():
                if each.backend.compiles_each_shape:
                    CompiledShapes(each).attach(program[name])
            undo.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("calls", ()):
            self._require_open()
            return getattr(self._task, name)
        owner = next((task for task in tasks.every() if name in task.calls), None)
        if owner is None:
            raise AttributeError(f"a loaded bundle has no attribute {name!r}")
        own = next(iter(self._task.calls), "run")
        raise NoSuchCall(
            f"This bundle's task is {self.task}, so it cannot {name}. Call `{own}` instead. "
            f"`{name}` needs {owner.needs}."
        )

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._task.calls]

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the outputs by name. Shapes must lie in a range that the engine was gated over.

        With TensorRT, arrays on the GPU are taken through DLPack, and the outputs then stay there.
        """
        return self._task.run(inputs)

    def submit(self, call: str, /, *arguments: Any, **options: Any) -> Future[Any]:
        """Begin a call, such as `submit("embed", texts)`, and return its future at once.

        Cancelling the future withdraws what has not been run.
        """
        if call not in self.calls:
            self.__getattr__(call)
        self._require_open()
        return self._task.submit(call, *arguments, **options)

    def warm_up(self) -> None:
        """Do now what would slow the first calls: open the tokenizer, and run stored samples."""
        self._require_open()
        self._task.warm_up()

    @cached_property
    def processor(self) -> Processor:
        """How raw data become the model's inputs. It is empty for a model of plain tensors."""
        return self._task.processor if (self._task.folder / PROCESSOR).is_file() else Processor()

    @property
    def labels(self) -> list[str]:
        """The names of the classes in its answers, by number. Empty for a task that has none."""
        return list(self._task.labels)

    @property
    def waiting(self) -> int:
        """How many requests are queued or running."""
        return self._task.waiting

    def close(self) -> None:
        """Free the engines, and remove their unpacked files. Requests that still wait fail."""
        self._is_closed = True
        with self._closing, ExitStack() as turns:
            for _ in range(self._turn_count):
                turns.enter_context(self._turns)
            self._task.close()
            self._remove_files()

    def _forget_callers(self) -> None:
        self._turns = threading.Semaphore(self._turn_count)
        self._closing = threading.Lock()
        self._task.forget_callers()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._turns:
            self._require_open()
            try:
                yield
            except InputsRefused as failure:
                raise ModelError(
                    f"The model refuses these inputs: {failure}. Check them."
                ) from None
            except RouteFailure as failure:
                raise MachineError(f"The call failed: {failure}.") from None

    def _require_open(self) -> None:
        if self._is_closed:
            raise ModelError(CLOSED)


def _after_fork() -> None:
    for engine in _loaded:
        engine._forget_callers()


os.register_at_fork(after_in_child=_after_fork)


def load(
    path: PathLike,
    *,
    device: str | None = None,
    plugins: Sequence[PathLike] = (),
    allow: Collection[str] = (),
) -> LoadedEngine:
    """Check a bundle's checksums and that it fits this machine, then open its engines.

    An engine is native code: load only bundles that you trust. `allow` names differences to
    accept, from "runtime", "device" and "driver". With "shapes", an ONNX Runtime engine also runs
    shapes that it was not gated for.
    """
    source, libraries = Path(path).expanduser(), [values.path(each) for each in plugins]
    folder = Path(tempfile.mkdtemp(prefix="routetune-"))
    try:
        contents = Contents.unpack(source, folder, device, libraries)
        for each in contents.engines.values():
            each.require_fit(each.backend.describe(), allow)
        return LoadedEngine(contents, any_shape="shapes" in allow)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _remove_own(folder: Path, owner: int) -> None:
    """A forked child shares the folder, and must leave it to its parent."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
