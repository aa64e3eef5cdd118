"""Opens the SQLite file, and owns its transactions and its errors."""

import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, StaticPool, create_engine
from sqlalchemy.exc import DBAPIError

from routetune.configs.disk import DiskFullError, StorageError, writing
from routetune.configs.encoding import DecodeError
from routetune.configs.errors import MachineError
from routetune.storage.schema import REVISION

_BUSY_TIMEOUT_S = 30


class Database:
    """One connection to a ledger's file, which it brings to the current format."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_read_only = not os.access(path.parent, os.W_OK) and path.exists()
        self._may_write = True
        self._engine = create_engine("sqlite://", creator=self._connect, poolclass=StaticPool)
        try:
            self._bring_up_to_date()
        except BaseException:
            self.close()
            raise
        self._may_write = not self._is_read_only

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Connection]:
        if write and not self._may_write:
            raise StorageError(
                f"{self.path.parent} is read-only. Make it writable, or work on a copy of it."
            )
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
        except DBAPIError as error:
            raise self._explain(error.orig) from None
        except (json.JSONDecodeError, UnicodeDecodeError, DecodeError) as error:
            raise self.damaged(error) from None

    def _connect(self) -> sqlite3.Connection:
        if self._is_read_only:
            return self._copy_in_memory()
        # Transactions are begun by hand, so that they cover changes of schema too.
        connection = sqlite3.connect(self.path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")
        if connection.execute("PRAGMA page_count").fetchone() == (0,):
            connection.execute("PRAGMA journal_mode = WAL")
        return connection

    def _copy_in_memory(self) -> sqlite3.Connection:
        """Even to read a write-ahead log, SQLite writes beside it. A copy can be migrated, too."""
        memory = sqlite3.connect(":memory:", isolation_level=None)
        with tempfile.TemporaryDirectory() as folder, writing(Path(folder)):
            for file in (self.path, self.path.with_name(f"{self.path.name}-wal")):
                with suppress(FileNotFoundError):
                    shutil.copyfile(file, Path(folder, file.name))
            with closing(sqlite3.connect(Path(folder, self.path.name))) as copy:
                copy.backup(memory)
        return memory

    def _bring_up_to_date(self) -> None:
        with self.transaction() as connection:
            if (verdict := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
                raise self.damaged(str(verdict).splitlines()[-1])
            revision = self._revision(connection)
        if revision == REVISION:
            return
        from routetune.storage import migrations  # Alembic is slow to import.

        if revision is not None and revision not in migrations.revisions():
            raise StorageError(
                f"{self.path} was written by a newer routetune (format {revision}; this one reads "
                f"up to {REVISION}). Upgrade routetune, or use another --workdir."
            )
        try:
            with self.transaction(write=True) as connection:
                migrations.upgrade(connection)
        except (KeyError, TypeError) as error:
            raise self.damaged(f"a row lacks what format {revision} holds ({error})") from None

    def _revision(self, connection: Connection) -> str | None:
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
        tables = set(connection.exec_driver_sql(query).scalars())
        if not tables:
            return None
        query = "SELECT version_num FROM alembic_version"
        if "alembic_version" in tables and (revision := connection.exec_driver_sql(query).scalar()):
            return str(revision)
        raise self.damaged("it is not a routetune ledger")

    def _explain(self, error: BaseException | None) -> Exception:
        name = getattr(error, "sqlite_errorname", "")
        if name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE"):
            return DiskFullError.at(self.path)
        if name.startswith(("SQLITE_IOERR", "SQLITE_BUSY")):
            return MachineError(f"{self.path} cannot be used just now: {error}. Try again.")
        if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")):
            return StorageError(f"Cannot open {self.path}: {error}. Use another --workdir.")
        if name.startswith("SQLITE_CONSTRAINT"):
            return RuntimeError(f"routetune broke a rule of its own ledger: {error}")
        return self.damaged(error)

    def damaged(self, cause: object) -> StorageError:
        return StorageError(
            f"The ledger {self.path} is damaged: {cause}. It has been left as it is. Restore it "
            "from a backup, or use another --workdir."
        )
