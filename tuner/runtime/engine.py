"""Runs a bundle in the caller's own process."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from routetune.configs import values
from routetune.configs.errors import MachineError
from routetune.configs.values import PathLike
from routetune.evaluators import tasks
from routetune.evaluators.backends.program import Program
from routetune.evaluators.errors import InputsRefused, ModelError, RouteFailure
from routetune.runtime.contents import Contents


class NoSuchCall(ModelError, AttributeError):
    """A call that belongs to another task than the bundle's."""


class LoadedEngine:
    """A bundle's task over its open program. Threads may share it, and their calls take turns.

    Beside `run`, it has the calls of its own task, such as `embed` or `generate`, and no others.
    """

    def __init__(self, contents: Contents, *, any_shape: bool = False) -> None:
        info = contents.manifest.info
        self.manifest = contents.manifest_json
        self.task = info.task
        self._lock = threading.Lock()
        try:
            program = Program.open(contents.program)
        except RouteFailure as failure:
            raise MachineError(f"{contents.path} did not open: {failure}.") from None
        self._task = tasks.of(info)(program, info, contents.folder, self._turn)
        self._task.allows_any_shape = any_shape
        self._remove_files = weakref.finalize(self, _remove_own, contents.folder, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        owner = next((task for task in tasks.every() if name in task.calls), None)
        if owner is None:
            raise AttributeError(f"a loaded bundle has no attribute {name!r}")
        if name not in self._task.calls:
            own = next(iter(self._task.calls), "run")
            raise NoSuchCall(
                f"This bundle's task is {self.task}, so it cannot {name}. Call `{own}` instead. "
                f"`{name}` needs {owner.needs}."
            )
        self._require_open()
        return getattr(self._task, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._task.calls]

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the outputs by name. Shapes must lie in a range that the engine was gated over.

        With TensorRT, arrays on the GPU are taken through DLPack, and the outputs then stay there.
        """
        return self._task.run(inputs)

    def close(self) -> None:
        """Free the engines, and remove their unpacked files."""
        with self._lock:
            self._task.close()
            self._remove_files()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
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
        if not self._task.program:
            raise ModelError("This engine is closed. Load its bundle again.")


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
