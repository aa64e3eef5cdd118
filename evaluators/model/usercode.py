"""Calls a function that the user named. Only workers do."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from routetune.evaluators.errors import ModelError, first_line


@contextmanager
def blamed(name: str) -> Iterator[None]:
    """Put around the user's code: what goes wrong there is bad input, not a fault of ours."""
    try:
        yield
    except (ModelError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise ModelError(
            f"{name} raised {type(error).__name__}: {first_line(error)}. Fix the function, or "
            "check its name."
        ) from None


@cache
def load(name: str) -> Callable[..., Any]:
    """Import the function that `module:name` or `file.py:name` stands for."""
    source, _, attribute = name.rpartition(":")
    with blamed(name):
        module = _from_file(Path(source)) if source.endswith(".py") else None
        function: Callable[..., Any] = getattr(module or importlib.import_module(source), attribute)
    return function


def _from_file(path: Path) -> Any:
    """Import it as its own package would, so that it finds its neighbours."""
    parts, root = [] if path.stem == "__init__" else [path.stem], path.parent
    while (root / "__init__.py").exists():
        parts, root = [root.name, *parts], root.parent
    sys.path.append(str(root))
    if root != path.parent:
        return importlib.import_module(".".join(parts))
    spec = importlib.util.spec_from_file_location(f"user_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
