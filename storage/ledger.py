"""The record of sweeps. Each method is one transaction."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection, Table, delete, func, select
from sqlalchemy.dialects.sqlite import insert

from routetune.routes.route import Route
from routetune.storage import queue, schema
from routetune.storage.database import Database
from routetune.storage.errors import StorageError
from routetune.storage.queue import Ticket
from routetune.storage.records import Build, Status, Sweep, Trial

_TRIAL_FIELDS = [field.name for field in fields(Trial)]


class Ledger:
    def __init__(self, path: Path) -> None:
        self._database = Database(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()

    def sweeps(self) -> list[Sweep]:
        """The one most recently run comes first."""
        query = select(schema.sweeps).order_by(schema.sweeps.c.touched.desc())
        with self._database.transaction() as connection:
            return [Sweep(**row) for row in connection.execute(query).mappings()]

    def sweep(self, prefix: str | None) -> Sweep:
        """The sweep whose id starts so, or the latest."""
        table, start = schema.sweeps, (prefix or "").lower()
        query = select(table).where(table.c.id.startswith(start, autoescape=True))
        with self._database.transaction() as connection:
            rows = connection.execute(
                query.order_by(table.c.touched.desc()).limit(5 if start else 1)
            )
            found = [Sweep(**row) for row in rows.mappings()]
        if not found and not self.sweeps():
            raise no_sweeps(self._database.path.parent)
        if not found:
            raise StorageError(f"No sweep's id starts with '{prefix}'. `tune list` shows them.")
        if prefix and len(found) > 1:
            ids = ", ".join(sweep.id for sweep in found)
            raise StorageError(f"'{prefix}' could mean {ids}. Give more of the id.")
        return found[0]

    def trials(self, sweep: str) -> list[Trial]:
        table = schema.trials
        columns = (table.c[name] for name in _TRIAL_FIELDS)
        query = select(*columns).where(table.c.sweep == sweep).order_by(table.c.id)
        with self._database.transaction() as connection:
            rows = connection.execute(query).all()
        try:
            return [Trial(id, Route(route), Status(s), *rest) for id, route, s, *rest in rows]
        except (ValueError, TypeError) as error:
            raise self._database.damaged(error) from None

    def trial_counts(self) -> dict[str, int]:
        table = schema.trials
        query = select(table.c.sweep, func.count()).where(table.c.status != Status.PENDING)
        with self._database.transaction() as connection:
            return {row[0]: row[1] for row in connection.execute(query.group_by(table.c.sweep))}

    def save(self, sweep: Sweep, trials: Iterable[Trial] = ()) -> None:
        with self._database.transaction(write=True) as connection:
            _upsert(connection, schema.sweeps, [asdict(sweep)])
            _upsert(connection, schema.trials, [_row(sweep.id, trial) for trial in trials])

    def save_trials(self, sweep: str, trials: Iterable[Trial]) -> None:
        with self._database.transaction(write=True) as connection:
            _upsert(connection, schema.trials, [_row(sweep, trial) for trial in trials])

    def drop_pending(self, sweep: str) -> None:
        table = schema.trials
        with self._database.transaction(write=True) as connection:
            connection.execute(
                delete(table).where(table.c.sweep == sweep, table.c.status == Status.PENDING)
            )

    def tickets(self) -> list[Ticket]:
        with self._database.transaction() as connection:
            return queue.tickets(connection)

    def enqueue(self, sweep: Sweep, device: str) -> None:
        """Put it last in line, and in the ledger if it is new."""
        with self._database.transaction(write=True) as connection:
            connection.execute(insert(schema.sweeps).on_conflict_do_nothing(), asdict(sweep))
            ticket = Ticket(sweep.id, device, queue.last_place(connection) + 1)
            _upsert(connection, schema.queue, [asdict(ticket)])

    def save_ticket(self, ticket: Ticket) -> None:
        with self._database.transaction(write=True) as connection:
            _upsert(connection, schema.queue, [asdict(ticket)])

    def build(self, key: str) -> Build | None:
        columns = (schema.builds.c[field.name] for field in fields(Build))
        with self._database.transaction() as connection:
            row = connection.execute(select(*columns).where(schema.builds.c.key == key)).first()
        return None if row is None else Build(*row)

    def save_build(self, keys: Collection[str], build: Build) -> None:
        with self._database.transaction(write=True) as connection:
            _upsert(connection, schema.builds, [{"key": key, **asdict(build)} for key in keys])


def no_sweeps(folder: Path) -> StorageError:
    return StorageError(f"{folder} holds no sweeps. Run `tune sweep`, or give another --workdir.")


def _row(sweep: str, trial: Trial) -> dict[str, Any]:
    row = {name: getattr(trial, name) for name in _TRIAL_FIELDS}
    return row | {"sweep": sweep, "route": dict(trial.route)}


def _upsert(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        statement = insert(table)
        values = {column.name: column for column in statement.excluded}
        connection.execute(statement.on_conflict_do_update(table.primary_key, set_=values), rows)
