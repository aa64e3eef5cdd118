import errno
import hashlib
from pathlib import Path

import pytest

from routetune.configs.atomic import replacing
from routetune.configs.disk import DiskFullError, StorageError
from routetune.storage.engines import EngineStore


def test_export_checks_the_hash_and_spares_the_old_file(tmp_path):
    Path("engines").mkdir()
    Path("draft").write_bytes(b"plan")
    store, target = EngineStore(tmp_path / "engines"), Path("out/best.plan")
    sha256 = store.add(Path("draft"))
    assert sha256 == hashlib.sha256(b"plan").hexdigest()
    store.export(sha256, target)
    store.path(sha256).write_bytes(b"plam")
    with pytest.raises(StorageError, match="not the one that was measured"):
        store.export(sha256, target)
    assert [path.read_bytes() for path in target.parent.iterdir()] == [b"plan"]


def test_a_write_that_fails_leaves_no_half(tmp_path):
    with pytest.raises(DiskFullError), replacing(Path("best.plan")) as draft:
        draft.write_bytes(b"pl")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == []
