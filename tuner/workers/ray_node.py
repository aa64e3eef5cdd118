"""The Ray actor for one device. It keeps a copy of the files that its jobs need.

A job names files by the coordinator's paths. Here each lies at that path within a folder of the
actor's own, so that no disk need be shared.
"""

import io
import pickle
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from routetune.storage.engines import EngineStore
from routetune.workers.executor import Order
from routetune.workers.pool import LocalPool

PIECE_BYTES = 32 << 20


def pack(order: Order[Any]) -> bytes:
    """Pickle an order of the coordinator's own, with its paths marked for the node to map."""

    class Packer(pickle.Pickler):
        """Leaves paths out of the pickle."""

        def persistent_id(self, value: object) -> str | None:
            return str(value) if isinstance(value, Path) else None

    Packer(buffer := io.BytesIO()).dump(order)
    return buffer.getvalue()


class Node:
    """Runs the jobs of one device, in a pool of its own."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="routetune-node-")
        self._pool = LocalPool(1)
        self._numbers: dict[Order[Any], int] = {}

    def put(self, path: str, offset: int, piece: bytes) -> None:
        self._local(path).parent.mkdir(parents=True, exist_ok=True)
        with self._local(path).open("ab" if offset else "wb") as file:
            file.write(piece)

    def get(self, path: str, offset: int) -> bytes | None:
        if not self._local(path).is_file():
            return None
        with self._local(path).open("rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)

    def engine_files(self, store: str, sha256: str) -> list[str]:
        files = EngineStore(self._local(store)).files(sha256)
        return [f"/{path.relative_to(self._folder.name)}" for path in files]

    def forget(self, paths: list[str]) -> None:
        for path in paths:
            self._local(path).unlink(missing_ok=True)

    def submit(self, number: int, packed: bytes, folders: list[str], size: int) -> None:
        local = self._local

        class Unpacker(pickle.Unpickler):
            """Puts each path back, within the node's folder."""

            def persistent_load(self, path: str) -> Path:
                return local(path)

        for folder in folders:
            local(folder).mkdir(parents=True, exist_ok=True)
        order = replace(Unpacker(io.BytesIO(packed)).load(), log=local(f"/{number}.log"))
        self._numbers[order], self._pool.size = number, size
        self._pool.submit(order)

    def poll(self, patience_s: float) -> list[tuple[int, Any, bytes]]:
        """Return each order that has ended, with its result and its log."""
        if not self._numbers:
            return []
        ended = []
        for order, result in self._pool.collect(time.monotonic() + patience_s):
            log = order.log.read_bytes() if order.log.exists() else b""
            order.log.unlink(missing_ok=True)
            ended.append((self._numbers.pop(order), result, log))
        return ended

    def release(self, affinity: Any) -> None:
        self._pool.release(affinity)

    def reset(self) -> None:
        self._numbers.clear()
        self._pool.reset()

    def close(self) -> None:
        self._pool.__exit__()
        shutil.rmtree(self._folder.name, ignore_errors=True)

    def _local(self, path: str) -> Path:
        return Path(self._folder.name, path.lstrip("/"))
