"""Keeps the kernels that a loaded bundle compiles, for the next process that loads it."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from routetune.configs.atomic import cache_file
from routetune.configs.encoding import digest
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.program import EngineFile
from routetune.runtime.contents import Contents


def with_kept_kernels(file: EngineFile, contents: Contents, here: Machine) -> EngineFile:
    """The engine, with a copy of its kernels in the user's cache if new shapes can add to them."""
    is_fixed = all(profile.is_one_point for profile in contents.manifest.info.profiles)
    if is_fixed or not file.backend.compiles_each_shape:
        return file
    name = digest(contents.manifest_json["files"], here.version, here.hardware, here.driver)
    with suppress(OSError, RuntimeError):  # A service may have no home, or one that is read-only.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "routetune")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        kept = folder / f"{name[:32]}.kernels"
        if file.kernels.exists() and not kept.exists():
            with cache_file(kept) as target:
                target.write(file.kernels.read_bytes())
        return replace(file, kernels=kept)
    return file
