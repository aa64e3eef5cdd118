"""Files that released versions wrote. They are never regenerated: a new format adds a new one."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import onnx
import pytest

import routetune
from routetune.search.setup import Setup
from support import models

DATA = Path(__file__).parent.parent / "data/released"


def test_ledger_0001():
    with closing(sqlite3.connect("ledger.db")) as connection:
        connection.executescript((DATA / "ledger-0001.sql").read_text())
    result = routetune.show(workdir=".")
    assert (result.verdict, result.winner.id) == ("default_stands", 0)
    assert [trial.status for trial in result.trials] == ["eligible", "inaccurate"]
    report = routetune.write_report(output="report.md", workdir=".").read_text()
    assert "--routes=precision" in report


@pytest.mark.parametrize("float_sums", [True, False])
def test_a_cpu_int8_winner_exports_the_form_that_was_measured(sweep, float_sums):
    recipe = Setup.recipe
    with patch.object(Setup, "recipe", lambda *a: replace(recipe(*a), float_sums=float_sums)):
        assert sweep("precision=int8 micros=500", threshold=0.2).winner.id == 1
    exported = onnx.load(routetune.export(output="best.onnx", format="onnx"))
    types = {each.data_type for each in exported.graph.initializer}
    assert (onnx.TensorProto.INT32 in types) != float_sums


def test_bundle_1():
    inputs = {"x": models.normal(4, 32)}
    with routetune.load(DATA / "bundle-1.zip", allow=["runtime", "device"]) as engine:
        assert models.rel(engine.run(inputs)["y"], models.run(models.mlp(), inputs)["y"]) < 1e-5
