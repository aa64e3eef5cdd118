"""A winner means what it meant when it was measured, whatever its route would mean today."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest

import routetune
from routetune.search.recipes import Recipes
from routetune.storage.folder import WorkFolder

ROUTE = "precision=int8 micros=500"


def recipes_with(**changes):
    for_route = Recipes.for_route
    return patch.object(Recipes, "for_route", lambda *given: replace(for_route(*given), **changes))


def exported_sha256():
    path = routetune.export(output="best.onnx", format="onnx")
    return hashlib.sha256(path.read_bytes()).hexdigest()


def change_the_winners_recipe(**changes):
    with WorkFolder.at(".tune").ledger() as ledger:
        sweep = ledger.sweep(None).id
        winner = ledger.trials(sweep)[1]
        ledger.save_trials(sweep, [replace(winner, recipe=replace(winner.recipe, **changes))])


def test_the_stored_model_is_used_when_rewriting_would_give_another(sweep, mlp):
    winner = sweep(ROUTE, threshold=0.2).winner
    assert [path.name for path in Path(".tune/models").iterdir()] == [winner.model_sha256]
    change_the_winners_recipe(precision="fp16")
    assert routetune.profile().notes == ()
    Path(".tune/engines", winner.engine_sha256).unlink()
    assert routetune.resume().winner.engine_sha256 == winner.engine_sha256
    assert routetune.recheck().now.winner.engine_sha256 == winner.engine_sha256
    mlp.unlink()
    assert exported_sha256() == winner.model_sha256


def test_a_model_that_is_gone_is_made_from_its_recipe_and_checked(sweep):
    winner = sweep(ROUTE, threshold=0.2).winner
    shutil.rmtree(".tune/models")
    with recipes_with(precision="fp16"):
        assert exported_sha256() == winner.model_sha256
    change_the_winners_recipe(precision="fp16")
    with pytest.raises(routetune.InputError, match="no longer gives the one that was measured"):
        exported_sha256()
