"""Files that releases wrote. They are never regenerated: a new release adds its own."""

import json
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from routetune.evaluators import backends
from routetune.evaluators.backends.ort.backend import OnnxRuntime

DATA = Path(__file__).parent.parent / "data/released"
SURFACE = json.loads((DATA / "surface.json").read_text())
_WRITTEN_IN = "/srv/tuning"
_0002_WRITTEN_IN = "/tmp/released"


@dataclass(frozen=True)
class AsRecorded(OnnxRuntime):
    """The real runtime, under the processor's name and the version that a ledger has."""

    hardware: str = ""
    version: str = ""

    def probe(self):
        return replace(super().probe(), hardware=self.hardware, version=self.version)


def unpack(name, monkeypatch):
    """Put a project with its work folder here. Return what `tune show` said of its sweeps."""
    here = str(Path.cwd().resolve())
    with zipfile.ZipFile(DATA / name) as archive:
        archive.extractall()
    with closing(sqlite3.connect(".tune/ledger.db")) as connection, connection:
        assert connection.execute("SELECT * FROM alembic_version").fetchall() == [("0001",)]
        moved = "UPDATE sweeps SET settings = replace(settings, ?, ?)"
        connection.execute(moved, (_WRITTEN_IN, here))
    shown = json.loads(Path("shown.json").read_text().replace(_WRITTEN_IN, here))
    _as_recorded(shown, monkeypatch)
    return shown


def unpack_unedited(name, monkeypatch):
    """As `unpack`, but the ledger keeps its old paths, as that of a moved project does."""
    with zipfile.ZipFile(DATA / name) as archive:
        archive.extractall()
    shown = json.loads(Path("shown.json").read_text())
    _as_recorded(shown, monkeypatch)
    return shown


def unmoved(document):
    """The document with the paths that it had before `unpack_unedited` moved its project here."""
    return json.loads(json.dumps(document).replace(str(Path.cwd().resolve()), _0002_WRITTEN_IN))


def _as_recorded(shown, monkeypatch):
    machine = next(iter(shown.values()))["machine"]
    backend = AsRecorded("cpu", (), machine["hardware"], machine["version"])
    monkeypatch.setattr(backends, "candidates", lambda *request: [backend])


def _is_restated(key, then):
    """Whether it came from scaled times, or is a sentence. Its key must still be there."""
    is_scaled = then.get("timed_in") == "screening" and key != "timed_in"
    return is_scaled or key in ("steps", "summary", "doubt")


def released_part(now, then):
    """The document without the keys that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        kept = (key for key in then if key in now)
        return {
            k: then[k] if _is_restated(k, then) else released_part(now[k], then[k]) for k in kept
        }
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [released_part(*pair) for pair in zip(now, then, strict=True)]
    return now
