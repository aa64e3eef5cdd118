"""The record of sweeps. Each method is one transaction."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection, Select, Table, Text, delete, func, select, type_coerce
from sqlalchemy.dialects.sqlite import insert

from routetune.configs import encoding
from routetune.configs.disk import StorageError
from routetune.storage import schema, trial_rows
from routetune.storage.database import Database
from routetune.storage.queue import Phase, Ticket
from routetune.storage.states import UNFINISHED
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial

_MOST_MATCHES_SHOWN = 5


@dataclass(frozen=True)
class Build:
    """An engine that was built, which other trials and sweeps can use again."""

    engine_sha256: str
    model_sha256: str
    """Of the rewritten model that it was built from."""
    refused: tuple[str, ...] = ()
    """Operators that had to stay in fp32."""


class Ledger:
    """An open ledger. An older one is migrated as it opens."""

    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        self._database = Database(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()

    def sweeps(self) -> list[SweepRecord]:
        """Every sweep. The one most recently run comes first."""
        with self._database.transaction() as connection:
            return _sweeps(connection, _latest_first())

    def sweep(self, prefix: str | None) -> SweepRecord:
        """The sweep whose id starts so, or the latest."""
        query = _latest_first().limit(1)
        if prefix:
            starts_so = schema.sweeps.c.id.startswith(prefix.lower(), autoescape=True)
            query = query.where(starts_so).limit(_MOST_MATCHES_SHOWN)
        with self._database.transaction() as connection:
            found = _sweeps(connection, query)
        if not found and not self.sweeps():
            raise no_sweeps(self.folder)
        if not found:
            raise StorageError(f"No sweep's id starts with '{prefix}'. `tune list` shows them.")
        if len(found) > 1:
            ids = ", ".join(sweep.id for sweep in found)
            raise StorageError(f"'{prefix}' could mean {ids}. Give more of the id.")
        return found[0]

    def trials(self, sweep: str) -> list[Trial]:
        """A sweep's trials, in the order of their ids."""
        table = schema.trials
        route_text = type_coerce(table.c.route, Text)
        query = select(table.c.id, route_text, table.c.status, table.c.record)
        with self._database.transaction() as connection:
            rows = connection.execute(query.where(table.c.sweep == sweep).order_by(table.c.id))
            return trial_rows.read(rows)

    def trial_counts(self) -> dict[str, int]:
        """How many finished trials each sweep has."""
        table = schema.trials
        query = select(table.c.sweep, func.count()).where(table.c.status.not_in(UNFINISHED))
        with self._database.transaction() as connection:
            return {row[0]: row[1] for row in connection.execute(query.group_by(table.c.sweep))}

    def state_counts(self) -> dict[str, int]:
        """How many trials of all sweeps are in each state."""
        status = schema.trials.c.status
        with self._database.transaction() as connection:
            rows = connection.execute(select(status, func.count()).group_by(status))
            return {row[0]: row[1] for row in rows}

    def remove(self, sweeps: Collection[str]) -> None:
        """Delete sweeps, with their trials and tickets."""
        with self._database.transaction(write=True) as connection:
            for table in (schema.trials, schema.queue):
                connection.execute(delete(table).where(table.c.sweep.in_(sweeps)))
            connection.execute(delete(schema.queue).where(schema.queue.c.baseline.in_(sweeps)))
            connection.execute(delete(schema.sweeps).where(schema.sweeps.c.id.in_(sweeps)))

    def save(self, sweep: SweepRecord, trials: Iterable[Trial] = ()) -> None:
        with self._database.transaction(write=True) as connection:
            _upsert(connection, schema.sweeps, [_sweep_row(sweep)])
            _upsert(
                connection, schema.trials, [trial_rows.write(sweep.id, each) for each in trials]
            )

    def start_over(self, sweep: SweepRecord) -> None:
        """Replace a sweep's record, and delete its trials."""
        with self._database.transaction(write=True) as connection:
            connection.execute(delete(schema.trials).where(schema.trials.c.sweep == sweep.id))
            _upsert(connection, schema.sweeps, [_sweep_row(sweep)])

    def add_notes(
        self, sweep: str, notes: Iterable[str], warnings: Iterable[str] = ()
    ) -> list[str]:
        """Add those of the notes that the sweep lacks, and return them."""
        with self._database.transaction(write=True) as connection:
            (record,) = _sweeps(connection, _latest_first().where(schema.sweeps.c.id == sweep))
            new = [note for note in dict.fromkeys(notes) if note not in record.notes]
            record = replace(
                record, notes=(*record.notes, *new), warnings=(*record.warnings, *warnings)
            )
            _upsert(connection, schema.sweeps, [_sweep_row(record)])
        return new

    def save_trials(self, sweep: str, trials: Iterable[Trial]) -> None:
        with self._database.transaction(write=True) as connection:
            _upsert(connection, schema.trials, [trial_rows.write(sweep, each) for each in trials])

    def drop_unfinished(self, sweep: str) -> None:
        table = schema.trials
        with self._database.transaction(write=True) as connection:
            connection.execute(
                delete(table).where(table.c.sweep == sweep, table.c.status.in_(UNFINISHED))
            )

    def tickets(self) -> list[Ticket]:
        """Every ticket, in the order of their places."""
        with self._database.transaction() as connection:
            rows = connection.execute(select(schema.queue).order_by(schema.queue.c.place))
            return [Ticket(**{**row, "phase": Phase(row["phase"])}) for row in rows.mappings()]

    def enqueue(self, sweep: SweepRecord, device: str, baseline: str = "") -> None:
        """Put it, or its comparison with a baseline, last in line. A new sweep is stored too."""
        with self._database.transaction(write=True) as connection:
            connection.execute(insert(schema.sweeps).on_conflict_do_nothing(), _sweep_row(sweep))
            last = connection.scalar(select(func.max(schema.queue.c.place))) or 0
            ticket = Ticket(sweep.id, device, last + 1, baseline=baseline)
            _upsert(connection, schema.queue, [asdict(ticket)])

    def save_ticket(self, ticket: Ticket) -> None:
        with self._database.transaction(write=True) as connection:
            _upsert(connection, schema.queue, [asdict(ticket)])

    def build(self, key: str) -> Build | None:
        query = select(*(schema.builds.c[field.name] for field in fields(Build)))
        with self._database.transaction() as connection:
            row = connection.execute(query.where(schema.builds.c.key == key)).first()
        if row is None:
            return None
        engine_sha256, model_sha256, refused = row
        return Build(engine_sha256, model_sha256, tuple(refused))

    def save_build(self, keys: Collection[str], build: Build) -> None:
        with self._database.transaction(write=True) as connection:
            _upsert(connection, schema.builds, [{"key": key, **asdict(build)} for key in keys])


def no_sweeps(folder: Path) -> StorageError:
    """The error for a work folder in which nothing has been swept."""
    return StorageError(f"{folder} holds no sweeps. Run `tune sweep`, or give another --workdir.")


def _latest_first() -> Select[Any]:
    return select(schema.sweeps.c.record).order_by(schema.sweeps.c.touched.desc())


def _sweeps(connection: Connection, query: Select[Any]) -> list[SweepRecord]:
    return [encoding.decode(text, SweepRecord) for text in connection.scalars(query)]


def _sweep_row(sweep: SweepRecord) -> dict[str, Any]:
    record = encoding.encode(sweep)
    return {"id": sweep.id, "created": sweep.created, "touched": sweep.touched, "record": record}


def _upsert(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        statement = insert(table)
        values = {column.name: column for column in statement.excluded}
        connection.execute(statement.on_conflict_do_update(table.primary_key, set_=values), rows)
