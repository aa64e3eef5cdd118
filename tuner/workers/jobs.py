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
from routetune.workers.executor import job

if TYPE_CHECKING:
    from routetune.evaluators.passes.precision.repair import Suspect


@job("trying the back end out")
def probe(backend: Backend) -> Machine:
    """Find out whether a back end works, by running a tiny model on it."""
    return backend.probe()


@job("importing the back end")
def describe(backend: Backend) -> Machine:
    """Find a back end's version and device, and run nothing."""
    return backend.describe()


@job("reading the model", reads_models=True)
def inspect(settings: Settings) -> ModelInfo:
    """Read the model and its samples, and describe them."""
    from routetune.evaluators.tasks import inspection

    return inspection.inspect(settings)


@job("computing the reference", reads_models=True)
def prepare(settings: Settings, workload: Workload, criteria: Criteria) -> list[str]:
    """Store the samples and their references. Return warnings about the gate."""
    from routetune.evaluators.gate import preparation
    from routetune.evaluators.gate.warnings import weak_spots

    preparation.prepare(settings, workload)
    preparation.require_sound(settings, workload, criteria)
    return weak_spots(workload, criteria)


@dataclass(frozen=True)
class Rewritten:
    """A rewritten model on disk."""

    files: list[Path]
    """The model, then any weights file."""
    sha256: str

    @property
    def path(self) -> Path:
        return self.files[0]


@job("rewriting the model", reads_models=True)
def rewrite(source: Path, recipe: Recipe, workload: Workload, target: Path) -> Rewritten:
    """Write the model as a recipe changes it."""
    info = workload.info
    if recipe.changes_nothing and not info.weight_files and not info.needs_clean_copy:
        return Rewritten([source], hash_of([source]))
    from routetune.evaluators.model import files
    from routetune.evaluators.passes.transform import transform

    shutil.rmtree(target.parent, ignore_errors=True)
    target.parent.mkdir()
    files.save(transform(source, recipe, workload), target)
    return Rewritten(with_weights(target), hash_of(with_weights(target)))


@job("measuring its activations", reads_models=True)
def find_suspects(source: Path, recipe: Recipe, workload: Workload) -> list["Suspect"]:
    """Ranks the nodes that a repair may keep in the wider type."""
    from routetune.evaluators.passes import transform

    return transform.find_suspects(source, recipe, workload)


@job("building")
def build_engine(
    backend: Backend,
    model: Path,
    options: Options,
    profiles: tuple[Profile, ...],
    store: EngineStore,
    scratch: Path,
    gpu_uuid: str | None = None,
) -> str:
    """Builds an engine. Returns its hash, once it is safely in the store."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    try:
        with watch.build_lock(backend, gpu_uuid):
            backend.build(model, options, profiles, folder / "engine")
        return store.add(folder / "engine")
    finally:
        shutil.rmtree(folder, ignore_errors=True)
