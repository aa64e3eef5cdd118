from routetune.evaluators.passes.calibration.calibrating import kept
from routetune.session.seal import is_whole, seal
from support import models


def test_a_file_that_another_sweep_is_writing_is_not_sealed(mlp):
    workload = models.workload(mlp)

    def write(file):
        file.write(b"ranges")
        file.flush()
        seal(workload)

    kept(workload, "ranges", "key", write)
    assert is_whole(workload)
    next(workload.folder.glob("*.npy")).write_bytes(b"")
    assert not is_whole(workload)
