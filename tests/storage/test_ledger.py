import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from routetune.configs.disk import DiskFullError, StorageError
from routetune.configs.settings import Settings
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.route import Route
from routetune.storage import migrations, schema
from routetune.storage.database import Database
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.states import TrialState
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial

PATH = Path("ledger.db")
SWEEP = SweepRecord(
    "3f9c2a1b", 1.0, 1.0, Settings(), Machine("any", "cpu", features=[]), "precision", "full"
)
TRIAL = Trial(
    0,
    Route({"k": "'; DROP TABLE trials; --"}),
    TrialState.ELIGIBLE,
    recipe=Recipe(("gelu",), run_options={"streams": "2"}),
    accuracy=Accuracy({"y": 0.5}),
)


@pytest.fixture(autouse=True)
def stored(in_own_folder):
    with Ledger(PATH) as ledger:
        ledger.save(SWEEP, [TRIAL])


def test_rows_come_back_as_they_went_in():
    with Ledger(PATH) as ledger:
        assert (ledger.sweeps(), ledger.trials(SWEEP.id)) == ([SWEEP], [TRIAL])


def test_the_migrations_make_the_schema():
    assert migrations.revisions()[0] == schema.REVISION
    with closing(Database(PATH)) as database, database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_a_sweep_is_found_by_a_prefix_or_as_the_latest():
    with Ledger(PATH) as ledger:
        ledger.save(replace(SWEEP, id="3f000000", touched=2.0))
        assert (ledger.sweep("3F9").id, ledger.sweep(None).id) == (SWEEP.id, "3f000000")
        for prefix, cause in (("3f", "could mean"), ("%", "No sweep's id")):
            with pytest.raises(StorageError, match=cause):
                ledger.sweep(prefix)


def execute(statement):
    with closing(sqlite3.connect(PATH)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: PATH.write_bytes(b"not a database" * 100), "is damaged"),
        (lambda: PATH.write_bytes(PATH.read_bytes()[:9000]), "is damaged"),
        (lambda: execute("DROP TABLE alembic_version"), "not a routetune ledger"),
        (lambda: execute("DROP TABLE trials"), "is damaged"),
        (lambda: execute("UPDATE trials SET route = '{'"), "is damaged"),
        (lambda: execute("UPDATE trials SET status = 'odd'"), "is damaged"),
        (lambda: execute('UPDATE trials SET record = \'{"cost": "low"}\''), "is damaged"),
        (lambda: execute("UPDATE alembic_version SET version_num = '9999'"), "newer routetune"),
    ],
)
def test_a_spoilt_ledger_is_refused_and_left_as_it_is(spoil, cause):
    spoil()
    before = PATH.read_bytes()
    with pytest.raises(StorageError, match=cause), Ledger(PATH) as ledger:
        ledger.trials(SWEEP.id)
    assert PATH.read_bytes() == before


def test_a_full_disk_loses_no_row(monkeypatch):
    connect = Database._connect

    def cramped(database):
        connection = connect(database)
        connection.execute("PRAGMA max_page_count = 1")
        return connection

    monkeypatch.setattr(Database, "_connect", cramped)
    with Ledger(PATH) as ledger:
        with pytest.raises(DiskFullError, match="Free some space"):
            ledger.save_trials(SWEEP.id, [replace(TRIAL, id=id) for id in range(1, 999)])
        assert ledger.trials(SWEEP.id) == [TRIAL]


def test_one_writer_for_each_sweep():
    folder = WorkFolder.at("work")
    with folder.writer("a"), folder.writer("b"):
        with pytest.raises(StorageError, match="already running"), folder.writer("a"):
            pass
        assert folder.scratch("a").exists()
