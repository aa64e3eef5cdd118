"""Judges a decoder over all positions together, with the reference's tokens fed in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.comparison import compare
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.generate.texts import Text

Generate = Callable[[list[Request]], None]
"""Runs requests to their end, in the engine's own loop."""

# A fault at one shape shows in a few positions only, which the mean over all would hide.
_WORST_SAMPLE_FACTOR = 10


@dataclass(frozen=True)
class Judged:
    """The losses on one sample or text, each a mean over its positions."""

    accuracy: Accuracy
    label: str
    positions: int


def judge_texts(
    generate: Generate, texts: Sequence[Text], info: ModelInfo, criteria: Criteria
) -> Iterator[Judged]:
    """Feed the texts to the engine, as many at once as it takes, and compare its logits."""
    assert info.decoder is not None
    name = info.decoder.logits
    specs = [spec for spec in info.outputs if spec.name == name]
    feeders = [Feeder(text.tokens[len(text.prompt) :]) for text in texts]
    pairs = list(zip(texts, feeders, strict=True))
    requests = [Request(text.prompt, len(text.tokens), feeder) for text, feeder in pairs]
    # The longest goes alone: in a batch, every row would be padded to its length.
    generate(requests[:1])
    generate(requests[1:])
    for text, feeder in pairs:
        found, expected = np.stack(feeder.rows)[None], np.asarray(text.logits)[None]
        accuracy = compare({name: found}, {name: expected}, specs, criteria)
        yield Judged(accuracy, text.label, len(feeder.rows))


def pooled(worst: Accuracy, judged: Sequence[Judged], *, has_texts: bool) -> Accuracy:
    """Put means over all positions in the place of the worst `top1` and `kl`.

    A bundle has one sample and no texts. Too few positions tell nothing of the means, so that is
    held only to the bound on a single sample.
    """
    if not {"top1", "kl"} <= worst.losses.keys():
        return worst
    means = {name: _mean(judged, name) if has_texts else 0.0 for name in ("top1", "kl")}
    places = dict.fromkeys(means, f"over {sum(each.positions for each in judged)} positions")
    outlier = max(judged, key=lambda each: each.accuracy.losses["kl"])
    divergence = outlier.accuracy.losses["kl"]
    if divergence / _WORST_SAMPLE_FACTOR > means["kl"]:
        means["kl"] = divergence / _WORST_SAMPLE_FACTOR
        places["kl"] = f"that is 1/{_WORST_SAMPLE_FACTOR} of {divergence:.3g}, on {outlier.label}"
    return replace(worst, losses={**worst.losses, **means}, places={**worst.places, **places})


def _mean(judged: Sequence[Judged], name: str) -> float:
    losses = [each.accuracy.losses[name] for each in judged]
    return float(np.average(losses, weights=[each.positions for each in judged]))


class Feeder:
    """A sampler that keeps the engine's logits, and answers with the given tokens."""

    def __init__(self, answer: Sequence[int]) -> None:
        self.rows: list[Array] = []
        self._answer = answer

    def __call__(self, logits: Array) -> int:
        self.rows.append(logits.copy())
        return self._answer[len(self.rows) - 1]
