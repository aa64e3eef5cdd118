"""On real samples, class scores keep the reference's decisions."""

import numpy as np
import pytest

from routetune.evaluators.errors import ModelError
from support import models
from support.models import normal
from support.scoring import engine, judged, passing_through


def close_calls(*shape):
    """Scores whose first two classes lead, the first by a hair."""
    values = normal(*shape)
    values[..., 0] = 5
    values[..., 1] = 4.999
    return values


def turned(values, count):
    changed = values.copy()
    changed.reshape(-1, values.shape[-1])[:count, 1] = 5.001
    return changed


def verdict(reference, answers, name="logits", extra=None, **options):
    made = passing_through({name: reference}, 64, extra)
    return judged(made, engine(made, {name: answers}), None, inputs=".", **options)


@pytest.mark.parametrize(
    ("rows", "changed", "passes"),
    [(512, 5, True), (512, 6, False), (512, 14, False), (8, 1, True), (8, 2, False)],
)
def test_one_in_a_hundred_may_change_or_one_among_few(rows, changed, passes):
    logits = close_calls(rows, 10)
    reason, accuracy = verdict(logits, turned(logits, changed))
    assert accuracy.loss < 0.01
    assert accuracy.decisions == {"logits": (changed, rows)}
    assert passes == (reason is None)
    assert passes or f"changes {changed} of the reference's {rows} decisions" in reason


def test_either_side_of_a_tie_is_right():
    logits = close_calls(64, 10)
    logits[:, 1] = 5
    assert verdict(logits, turned(logits, 64))[1].decisions == {"logits": (0, 64)}


def test_a_single_score_is_a_yes_or_a_no():
    logits = np.concatenate([normal(60, 1) + 9, np.full((4, 1), 1e-4, "f")])
    assert verdict(logits, logits - np.float32(2e-4))[1].decisions == {"logits": (4, 64)}


def test_padding_is_no_decision():
    logits, mask = close_calls(4, 6, 5), np.tile(np.arange(6) > 1, (4, 1)).astype(np.int64)
    found = verdict(logits, turned(logits, 3), extra={"attention_mask": mask})[1]
    assert found.decisions == {"logits": (1, 16)}


@pytest.mark.parametrize(
    ("name", "width", "counts"),
    [("y", 10, True), ("y", 384, False), ("embedding", 10, False), ("boxes", 4, False)],
)
def test_which_outputs_hold_classes(name, width, counts, tmp_path):
    signature = f"(float[64,7] x) => (float[64,{width}] {name})"
    model = models.build(signature, f"{name} = MatMul(x, w)", w=normal(7, width))
    np.save("x.npy", normal(64, 7))
    made = models.workload(models.save(model, tmp_path / "m.onnx"), inputs="x.npy")
    accuracy = models.gated(lambda inputs: models.run(model, inputs), made, inputs="x.npy")[1]
    assert accuracy.decisions == ({name: (0, 64)} if counts else {})


def test_the_user_may_allow_more_and_a_repair_aims_at_fewer():
    logits = close_calls(512, 10)
    assert verdict(logits, turned(logits, 14), mismatch_rate="logits=0.03")[0] is None
    assert verdict(logits, turned(logits, 14), metric="auto")[0] is None
    made = passing_through({"logits": logits})
    criteria = models.criteria(made, inputs=".")
    accuracy = verdict(logits, turned(logits, 5))[1]
    assert criteria.passes(accuracy) and not criteria.for_repair().passes(accuracy)
    with pytest.raises(ModelError, match="class scores with --inputs"):
        models.criteria(made, mismatch_rate="logits=0.03")
