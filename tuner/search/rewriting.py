"""Rewritten models: each is made once, and the winner's is stored."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from routetune.configs.disk import writing
from routetune.configs.encoding import digest
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.passes.recipe import Recipe
from routetune.storage.engines import EngineStore, copy_checked
from routetune.storage.trial_record import Trial
from routetune.workers import jobs
from routetune.workers.executor import JobFailure
from routetune.workers.flows import Flow, Workers
from routetune.workers.jobs import Rewritten

if TYPE_CHECKING:
    from routetune.evaluators.passes.precision.repair import Suspect


class Rewriter:
    """Applies recipes to the user's model, and holds the latest results in a scratch folder."""

    def __init__(
        self, workers: Workers, source: Path, workload: Workload, scratch: Path, store: EngineStore
    ) -> None:
        self._workers = workers
        self._source = source
        self._workload = workload
        self._scratch = scratch
        self._store = store
        self._made: dict[Recipe, Rewritten] = {}

    def rewrite(self, recipe: Recipe, trial: int) -> Flow[Rewritten]:
        """The model as today's code makes it from the recipe."""
        recipe = recipe.for_the_graph
        model = self._made.pop(recipe, None)
        if model is None:
            target = self._scratch / digest(recipe)[:16] / "model.onnx"
            job = jobs.rewrite(self._source, recipe, self._workload, target)
            model = yield from self._workers.step(job, trial, shared_as=recipe)
        self._made[recipe] = model  # The most recently used goes last.
        return model

    def restore(self, trial: Trial) -> Flow[Rewritten]:
        """The model that a trial's engine was built from: the stored one, if there is one.

        Any other is made again from the stored recipe. Its hash tells whether it is the same.
        """
        assert trial.recipe is not None and trial.model_sha256 is not None
        if self._store.is_intact(trial.model_sha256):
            return Rewritten(self._store.files(trial.model_sha256), trial.model_sha256)
        return (yield from self.rewrite(trial.recipe, trial.id))

    def suspects(self, recipe: Recipe, trial: int) -> Flow[list["Suspect"]]:
        """The nodes that a repair of this recipe may keep wide, most likely first."""
        job = jobs.find_suspects(self._source, recipe, self._workload)
        return self._workers.step(job, trial)

    def store(self, winner: Trial) -> None:
        """Keep the winner's model for good, unless it is large and unchanged. Call this last."""
        assert winner.recipe is not None
        if winner.parts or (winner.recipe.changes_nothing and self._workload.info.is_large):
            return
        try:
            model = self._workers.complete(self.restore(winner))
        except JobFailure:  # The engine stands without it, and an export will say what is wrong.
            return
        if model.sha256 != winner.model_sha256 or model.path.is_relative_to(self._store.folder):
            return
        with writing(self._store.folder):
            copy = self._scratch / "source" / "model.onnx"
            if model.path.is_relative_to(self._scratch):
                self._store.add(model.path)
            elif copy_checked(model.files, model.sha256, copy):
                self._store.add(copy)
        self._made.clear()

    def trim(self, most: int, spared: Recipe | None = None) -> None:
        """Delete the models that were used longest ago, down to this many."""
        for recipe in list(self._made)[:-most]:
            if spared and recipe == spared.for_the_graph and most > 1:
                continue
            path = self._made.pop(recipe).path
            if path.is_relative_to(self._scratch):
                shutil.rmtree(path.parent)
