"""Files that released versions wrote. They are never regenerated: a new format adds a new one."""

import sqlite3
from contextlib import closing
from pathlib import Path

import routetune
from support import models

DATA = Path(__file__).parent.parent / "data"


def test_ledger_0001():
    with closing(sqlite3.connect("ledger.db")) as connection:
        connection.executescript((DATA / "ledger-0001.sql").read_text())
    result = routetune.show(workdir=".")
    assert (result.verdict, result.winner.id) == ("default_stands", 0)
    assert [trial.status for trial in result.trials] == ["eligible", "inaccurate"]
    report = routetune.write_report(output="report.md", workdir=".").read_text()
    assert "--routes=precision" in report


def test_bundle_1():
    inputs = {"x": models.normal(4, 32)}
    with routetune.load(DATA / "bundle-1.zip", allow=["runtime", "device"]) as engine:
        assert models.rel(engine.run(inputs)["y"], models.run(models.mlp(), inputs)["y"]) < 1e-5
