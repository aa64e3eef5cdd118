"""Each score gives what a well-kept library, or its plain formula, gives."""

import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
from hypothesis import given, strategies
from sklearn import metrics, neighbors

from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores import speech, stored
from support import cases, models
from support.models import normal
from support.scoring import judged, passing_through, scored

LOGITS = normal(50, 6)
NOISY = LOGITS + normal(50, 6, seed=1) / 2
LABELS = (LOGITS + normal(50, 6, seed=2) / 2).argmax(1)


def softmax(logits):
    powers = np.exp(logits.astype(float))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], np.eye(6)[LABELS], LABELS * 1.0])
def test_accuracy_is_over_all_rows_of_uneven_batches(labels):
    result = scored("accuracy", {"y": LOGITS}, {"y": NOISY}, batch=16, labels=labels)
    assert result.reference == pytest.approx(metrics.accuracy_score(LABELS, LOGITS.argmax(1)))
    assert result.value == pytest.approx(metrics.accuracy_score(LABELS, NOISY.argmax(1)))
    assert result.drop == pytest.approx(1 - result.value / result.reference)


def test_without_labels_the_reference_answers():
    result = scored("accuracy", {"y": LOGITS}, {"y": NOISY})
    assert result.reference == 1
    assert result.value == pytest.approx(np.mean(LOGITS.argmax(1) == NOISY.argmax(1)))


@pytest.mark.parametrize("squash", [lambda x: x, lambda x: 1 / (1 + np.exp(-x))])
def test_one_score_for_each_row_is_a_yes_or_no(squash):
    result = scored("accuracy", {"y": squash(LOGITS[:, :1])}, {"y": squash(NOISY[:, :1])}, batch=10)
    assert result.value == pytest.approx(np.mean((LOGITS[:, 0] > 0) == (NOISY[:, 0] > 0)))


def test_accuracy_of_tokens_leaves_padding_out():
    logits, mask = normal(4, 5, 3), np.int64(np.arange(5) < [[5], [2], [3], [1]])
    answers = np.where(mask[..., None], logits, -logits)
    answers[0, 0] *= -1
    result = scored("accuracy", {"y": logits}, {"y": answers}, extra={"attention_mask": mask})
    assert result.value == pytest.approx(10 / 11)


def test_accuracy_of_pixels_leaves_void_out():
    logits = normal(2, 3, 4, 4)
    labels = logits.argmax(1)
    labels[0, :2], labels[1, 0, 0] = 255, (labels[1, 0, 0] + 1) % 3
    assert scored("accuracy", {"y": logits}, {"y": logits}, labels=labels).value == 1 - 1 / 24


def test_recall_of_class_scores_is_top_k_accuracy():
    result = scored("recall@2", {"logits": LOGITS}, {"logits": NOISY}, labels=LABELS)
    assert result.value == pytest.approx(metrics.top_k_accuracy_score(LABELS, NOISY, k=2))


@pytest.mark.parametrize("labels", [None, LABELS])
def test_recall_among_neighbours(labels, monkeypatch):
    monkeypatch.setattr("routetune.evaluators.gate.scores.embeddings._GALLERY_BLOCK", 7)
    monkeypatch.setattr("routetune.evaluators.gate.scores.embeddings._QUERY_BLOCK", 9)
    finder = neighbors.NearestNeighbors(n_neighbors=3, metric="cosine")
    true, found = (finder.fit(each).kneighbors()[1] for each in (LOGITS, NOISY))
    expected = np.mean([len(set(a) & set(b)) / 3 for a, b in zip(true, found, strict=True)])
    if labels is not None:
        expected = (labels[found] == labels[:, None]).any(1).mean()
    result = scored("recall@3", {"y": LOGITS}, {"y": NOISY}, batch=8, labels=labels)
    assert result.value == pytest.approx(expected)


def test_cosine_pools_tokens_without_their_padding():
    hidden, mask = normal(4, 5, 8), np.int64(np.arange(5) < [[5], [2], [3], [1]])
    answers = hidden + normal(4, 5, 8, seed=1) * np.float32(np.where(mask, 0.2, 99)[..., None])
    means = [
        [row[m > 0].mean(0) for row, m in zip(h, mask, strict=True)] for h in (hidden, answers)
    ]
    result = scored("cosine", {"y": hidden}, {"y": answers}, 2, {"attention_mask": mask})
    assert result.reference == 1
    assert result.value == pytest.approx(
        1 - metrics.pairwise.paired_cosine_distances(*means).mean()
    )


def test_perplexity_is_of_each_next_token_and_better_when_lower():
    ids = np.random.default_rng(0).integers(7, size=(3, 6))
    logits = normal(3, 6, 7) + 2 * np.eye(7, dtype="f")[np.roll(ids, -1, 1)]
    mask = np.int64(np.arange(6) < [[6], [3], [4]])
    extra = {"input_ids": ids, "attention_mask": mask}
    kept = mask[:, 1:] > 0
    for labels in (None, np.where(mask, ids, -100)):
        result = scored("perplexity", {"y": logits}, {"y": logits / 3}, 2, extra, labels)
        for found, each in ((result.reference, logits), (result.value, logits / 3)):
            loss = metrics.log_loss(ids[:, 1:][kept], softmax(each[:, :-1][kept]), labels=range(7))
            assert found == pytest.approx(np.exp(loss))
        assert result.drop == pytest.approx(result.value / result.reference - 1)
        assert result.drop > 0


def test_a_decoder_is_scored_on_its_prompts_through_both_profiles(tmp_path):
    model = cases.decoder()
    texts = [np.random.default_rng(n).integers(96, size=(1, n)) for n in (9, 3, 12, 7)]
    Path("in").mkdir()
    costs = []
    for number, ids in enumerate(texts):
        np.save(f"in/{number}.npy", ids)
        whole = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "position_ids": np.arange(ids.size)[None],
            "past_key_values.0.key": np.zeros((1, 1, 0, 64), "f"),
        }
        shares = softmax(models.run(model, whole)["logits"][0])
        costs += list(-np.log(shares[np.arange(ids.size - 1), ids[0, 1:]]))
    path = models.save(model, tmp_path / "m.onnx")
    made = models.workload(path, inputs="in", score="perplexity", new_tokens=4)
    assert made.samples_read == 4
    assert stored.reference_score(made) == pytest.approx(np.exp(np.mean(costs)), rel=1e-5)

    def engine(broken_profile):
        def run(inputs, profile):
            assert made.info.profiles[profile].takes(inputs)
            outputs = models.run(model, inputs)
            return outputs | {"logits": outputs["logits"] * (3 if profile == broken_profile else 1)}

        return run

    reasons = [judged(made, engine(profile), "perplexity")[0] for profile in (None, 0, 1)]
    assert reasons[0] is None
    assert all("worse than the reference's" in reason for reason in reasons[1:])


@given(*[strategies.lists(strategies.sampled_from(["a", "bb", "c"]), min_size=1, max_size=9)] * 2)
def test_word_edits(heard, said):
    assert speech.edits(heard, said) / len(said) == jiwer.wer(" ".join(said), " ".join(heard))


def frames(*rows):
    """CTC scores that spell these, where _ is the blank."""
    return {"logits": np.eye(5, dtype="f")[[["_|ABC".index(c) for c in row] for row in rows]]}


def test_word_error_rate_spells_with_the_vocabulary():
    said = ["Ab, c.", "aa b c"]
    Path("said.txt").write_text("\n".join(said))
    reference, answers = frames("AAB|_CC_", "A_A|B|C_"), frames("AB|_C|A_", "AAA|B|__")
    with pytest.raises(ModelError, match="Put the model's vocab.json"):
        passing_through(reference, score="wer", labels="said.txt")
    Path("vocab.json").write_text(json.dumps({"<pad>": 0, "|": 1, "A": 2, "B": 3, "C": 4}))
    result = scored("wer", reference, answers, labels="said.txt")
    assert result.reference == 0
    assert result.value == pytest.approx(jiwer.wer(["ab c", "aa b c"], ["ab c a", "a b"]))
    assert result.drop == result.value  # No share of 0 could be allowed.


def test_without_a_vocabulary_tokens_are_words():
    assert scored("wer", frames("AAB_BC"), frames("A_B_C_")).value == 1 / 4


def test_a_function_sees_all_outputs_inputs_and_labels_together():
    Path("own.py").write_text(
        "from sklearn.metrics import f1_score\n"
        "def f1(labels, outputs, inputs):\n"
        "    w = abs(inputs['in_y'][:, 0])\n"
        "    return f1_score(labels, outputs['y'].argmax(1), average='macro', sample_weight=w)\n"
        "def error(outputs, labels): return 1 + abs(outputs['y'] - labels['y']).mean()\n"
        "error.lower_is_better = True\n"
        "def misnamed(predictions): return 1\n"
    )
    result = scored("own.py:f1", {"y": LOGITS}, {"y": NOISY}, batch=16, labels=LABELS)
    assert result.value == pytest.approx(
        metrics.f1_score(LABELS, NOISY.argmax(1), average="macro", sample_weight=abs(LOGITS[:, 0]))
    )
    result = scored("own.py:error", {"y": LOGITS}, {"y": NOISY}, batch=16)
    assert result.drop == pytest.approx(abs(NOISY - LOGITS).mean())
    assert 0 < result.interval[0] < result.drop < result.interval[1]
    with pytest.raises(ModelError, match="takes 'predictions'.*outputs, and any of"):
        passing_through({"y": LOGITS}, score="own.py:misnamed")


def test_the_output_is_chosen_by_its_name_or_by_the_user():
    assert (
        scored("accuracy", {"a": NOISY, "logits": LOGITS}, {"a": -NOISY, "logits": LOGITS}).drop
        == 0
    )
    with pytest.raises(ModelError, match="could be taken of 'a' .*'b' .*--score a=accuracy"):
        passing_through({"a": LOGITS, "b": NOISY}, score="accuracy")
    assert scored("b=accuracy", {"a": LOGITS, "b": NOISY}, {"a": LOGITS, "b": -NOISY}).value == 0
    with pytest.raises(ModelError, match="names 'c', which cannot be scored.*from a, b"):
        passing_through({"a": LOGITS, "b": NOISY}, score="c=accuracy")
