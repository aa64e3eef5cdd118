"""Jobs that read, rewrite and build models.

Each imports its runtime as it runs, so that the coordinator loads none.
"""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from routetune.configs.settings import Settings
from routetune.evaluators.backends import watch
from routetune.evaluators.backends.base import Backend, Machine, Options
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.evaluators.passes.recipe import Recipe
from routetune.storage.engines import EngineStore, hash_of, with_weights

if TYPE_CHECKING:
    from routetune.evaluators.passes.precision.repair import Suspect


class ReadsModels:
    """The base of other modules' jobs that work on the user's model, and need no device."""


@dataclass(frozen=True)
class Probe:
    """Finds out whether a back end works, by running a tiny model on it."""

    backend: Backend
    doing = "trying the back end out"

    def run(self) -> Machine:
        return self.backend.probe()


@dataclass(frozen=True)
class Describe:
    """Finds a back end's version and device, and runs nothing."""

    backend: Backend
    doing = "importing the back end"

    def run(self) -> Machine:
        return self.backend.describe()


@dataclass(frozen=True)
class Inspect:
    """Reads the model and its samples, and describes them."""

    settings: Settings
    doing = "reading the model"

    def run(self) -> ModelInfo:
        from routetune.evaluators.tasks.inspection import inspect

        return inspect(self.settings)


@dataclass(frozen=True)
class Prepare:
    """Stores the samples and their references. Returns warnings about the gate."""

    settings: Settings
    workload: Workload
    criteria: Criteria
    doing = "computing the reference"

    def run(self) -> list[str]:
        from routetune.evaluators.gate.preparation import prepare, require_repeatable
        from routetune.evaluators.gate.warnings import weak_spots

        prepare(self.settings, self.workload)
        require_repeatable(self.settings, self.workload, self.criteria)
        return weak_spots(self.workload, self.criteria)


@dataclass(frozen=True)
class Rewritten:
    """A rewritten model on disk."""

    files: list[Path]
    """The model, then any weights file."""
    sha256: str

    @property
    def path(self) -> Path:
        return self.files[0]


@dataclass(frozen=True)
class Rewrite:
    """Writes the model as a recipe changes it."""

    source: Path
    recipe: Recipe
    workload: Workload
    target: Path
    doing = "rewriting the model"

    def run(self) -> Rewritten:
        info = self.workload.info
        if self.recipe.changes_nothing and not info.weight_files and not info.needs_clean_copy:
            return Rewritten([self.source], hash_of([self.source]))
        from routetune.evaluators.model import files
        from routetune.evaluators.passes.transform import transform

        shutil.rmtree(self.target.parent, ignore_errors=True)
        self.target.parent.mkdir()
        files.save(transform(self.source, self.recipe, self.workload), self.target)
        return Rewritten(with_weights(self.target), hash_of(with_weights(self.target)))


@dataclass(frozen=True)
class FindSuspects:
    """Ranks the nodes that a repair may keep in the wider type."""

    source: Path
    recipe: Recipe
    workload: Workload
    doing = "measuring its activations"

    def run(self) -> list["Suspect"]:
        from routetune.evaluators.passes.transform import find_suspects

        return find_suspects(self.source, self.recipe, self.workload)


@dataclass(frozen=True)
class BuildEngine:
    """Builds an engine. Returns its hash, once it is safely in the store."""

    backend: Backend
    model: Path
    options: Options
    profiles: tuple[Profile, ...]
    store: EngineStore
    scratch: Path
    gpu_uuid: str | None = None
    doing = "building"

    def run(self) -> str:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        try:
            with watch.build_lock(self.backend, self.gpu_uuid):
                self.backend.build(self.model, self.options, self.profiles, folder / "engine")
            return self.store.add(folder / "engine")
        finally:
            shutil.rmtree(folder, ignore_errors=True)


MODEL_READERS = (Inspect, Prepare, Rewrite, FindSuspects, ReadsModels)
"""These work on the user's model, and need no device."""
