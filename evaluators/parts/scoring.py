"""Scores a whole model's answers by their word error rate, beside the reference's."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from routetune.evaluators.gate.scores.bound import ScoreCheck
from routetune.evaluators.gate.scores.result import ScoreResult
from routetune.evaluators.gate.scores.speech import WordErrorRate, word_errors

SAMPLE_LOSS = "wer"
_WER = WordErrorRate(output="", blank=None, lengths=None, vocabulary={})


def error_rate(answers: Sequence[str], truth: Sequence[str]) -> float:
    """The edits for each right word. Where there are none, each edit counts in full."""
    edits, words = word_errors(answers, truth).sum(axis=0)
    return float(edits / max(words, 1))


def score(
    answer: Callable[[int], str],
    reference: Sequence[str],
    labels: Sequence[str] | None,
    bound: ScoreCheck,
) -> ScoreResult:
    """Ask for each example's answer, until the errors so far are more than all may have."""
    truth = labels or reference
    expected = word_errors(reference, truth)
    rate = error_rate(reference, truth)
    allowed = bound.allowed_drop(rate, lower_is_better=True)
    most_edits = (rate + allowed * (rate or 1)) * expected[:, 1].sum()
    found = np.zeros_like(expected)
    edits = 0.0
    for number, right in enumerate(truth):
        (found[number],) = word_errors([answer(number)], [right])
        edits += found[number, 0]
        done = number + 1
        if edits > most_edits + 1 and done < len(truth) and found[:done, 1].any():
            return replace(_WER.compare_costs(found[:done], expected[:done]), stopped_above=allowed)
    return _WER.compare_costs(found, expected)
