import numpy as np

from support.encoders import encoder, padded
from support.models import save, workload


def test_the_timed_batch_is_padded_as_the_others_are(tmp_path):
    (tmp_path / "inputs").mkdir()
    for number, short in enumerate([8, 1, 4, 2, 5]):
        np.savez(tmp_path / "inputs" / f"{number}.npz", **padded(8, short, seed=number))
    made = workload(save(encoder(), tmp_path / "m.onnx"), inputs=tmp_path / "inputs", metric="rel")
    assert made.timed_inputs()["mask"].sum(1).tolist() == [8, 4]
    assert "The timed batch is 25% padding, and your batches 25%." in made.notes
    assert not made.samples[made.timed_index()].calibrates
