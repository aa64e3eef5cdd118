"""Fits a score to a model, and stores the labels and the reference's score with the workload."""

import contextlib
import itertools
import math
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from routetune.configs.errors import suggest
from routetune.configs.settings import Settings
from routetune.configs.sources import is_function
from routetune.evaluators import tasks
from routetune.evaluators.data.labels import reading
from routetune.evaluators.data.samples.expected import ReferenceRunner
from routetune.evaluators.data.samples.workload import Sample, Split, Workload, in_split
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.scores.agreement import Agreement
from routetune.evaluators.gate.scores.average_precision import MeanAveragePrecision
from routetune.evaluators.gate.scores.base import Batch, Evidence
from routetune.evaluators.gate.scores.bound import ScoreCheck, ScoreResult, split_output
from routetune.evaluators.gate.scores.chance import Chance
from routetune.evaluators.gate.scores.classes import CLASS_OUTPUT, ClassAccuracy
from routetune.evaluators.gate.scores.embeddings import Cosine, Recall
from routetune.evaluators.gate.scores.entity_f1 import EntityF1
from routetune.evaluators.gate.scores.function import UserScore
from routetune.evaluators.gate.scores.ndcg import Ndcg
from routetune.evaluators.gate.scores.perplexity import Perplexity
from routetune.evaluators.gate.scores.rows import Rows, Spool, count_rows
from routetune.evaluators.gate.scores.segmentation import MeanIntersectionOverUnion
from routetune.evaluators.gate.scores.speech import WordErrorRate
from routetune.evaluators.gate.scores.stored import BASELINE
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.base import Task

AnyScore = (
    Agreement
    | ClassAccuracy
    | Cosine
    | EntityF1
    | MeanAveragePrecision
    | MeanIntersectionOverUnion
    | Ndcg
    | Perplexity
    | Recall
    | UserScore
    | WordErrorRate
)
_FITS: dict[str, Callable[[Evidence], AnyScore]] = {
    "accuracy": ClassAccuracy.fit,
    "agreement": Agreement.fit,
    "cosine": Cosine.fit,
    "f1": EntityF1.fit,
    "map": MeanAveragePrecision.fit,
    "miou": MeanIntersectionOverUnion.fit,
    "perplexity": Perplexity.fit,
    "wer": WordErrorRate.fit,
}
_TRUTH, _RECORDS = "score.truth", "score.records"
_EXAMPLES = 16
_SUSPICIOUSLY_LOW = 0.1
_ADVICE = "Check that the labels are in the samples' order, and numbered as the model's classes."


class Baseline(msgspec.Struct):
    """All that engines are scored by. Its mappings go by a sample's index in the workload."""

    score: AnyScore
    reference: float
    sizes: dict[int, int]
    truth_offsets: dict[int, int]
    record_offsets: dict[int, int]
    is_postprocessed: bool = False
    """Whether the score reads the answers that the task makes of the outputs."""
    outputs: tuple[str, ...] = ()
    """Those that the score reads."""
    constant: float | None = None
    """The score of one answer to every row."""
    chance: float | None = None
    """The score against shuffled labels. Set only if the reference's is not clearly better."""
    companions: "dict[str, Baseline]" = {}
    """Those of the scores that are only reported. They share its files."""

    @classmethod
    def load(cls, workload: Workload) -> Self:
        """Read what `store` wrote."""
        return msgspec.json.decode((workload.folder / BASELINE).read_bytes(), type=cls)

    def rows(self, workload: Workload, indices: list[int]) -> Rows:
        """The reference's records for every row of these samples."""
        truth = Spool(workload.folder / _TRUTH, self.truth_offsets)
        recorded = Spool(workload.folder / _RECORDS, self.record_offsets)
        chosen = {index: range(self.sizes[index]) for index in indices if self.sizes[index]}
        return Rows(workload, self.sizes, chosen, truth, recorded)

    def require_telling(self, bound: ScoreCheck) -> None:
        """Refuse a score by which a useless engine would pass."""
        own = f"The reference's {bound.label} is {self.reference:.3g}"
        if self.chance is not None:
            raise ModelError(
                f"{own}, which is chance: shuffled labels give {self.chance:.3g}. {_ADVICE}"
            )
        result = ScoreResult(self.constant or 0, self.reference, self.score.lower_is_better, 0)
        if self.constant is not None and not bound.reason(result):
            raise ModelError(
                f"{own}, and an engine that gives every row the same answer would pass with "
                f"{self.constant:.3g}. Give --inputs whose answers differ, check any labels, "
                "tighten the bound, or judge by a metric in place of this score."
            )


def store(settings: Settings, workload: Workload, reference: ReferenceRunner) -> None:
    """Score the reference on a workload that has just been filled."""
    assert settings.score is not None
    output, name = split_output(settings.score)
    task = tasks.over_function(lambda inputs, _: reference.run(inputs, "a sample"), workload)
    _require_fit(task, output, name)
    baseline, notes = _fitted(settings, workload, task, output, name)
    workload.add_notes(notes)
    workload.add_warnings(_remarks(settings, name, baseline))
    if (other := task.companion_scores.get(name)) and not (output or settings.labels):
        with contextlib.suppress(ModelError):  # The rows are too few for it.
            baseline.companions[other], _ = _fitted(settings, workload, task, output, other)
    (workload.folder / BASELINE).write_bytes(msgspec.json.encode(baseline))


def _fitted(
    settings: Settings, workload: Workload, task: Task, output: str, name: str
) -> tuple[Baseline, list[str]]:
    """Record the reference's answers under one score. Also return what was assumed."""
    is_postprocessed = not output and name.partition("@")[0] in task.scores
    scored = {index: sample for index, sample in enumerate(workload.samples) if sample.scored}
    sizes = {index: _size(workload, index, sample, name) for index, sample in scored.items()}
    starts = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
    given = None
    if workload.labels.exists():
        given = np.load(workload.labels)
    elif settings.labels:
        names = [scored[index].label for index, size in sizes.items() for _ in range(size)]
        given = reading.read(Path(settings.labels), name, names)
    total = sum(sizes.values())
    shuffled = np.random.default_rng(0).permutation(total)

    def own_labels(index: int, order: Array | None = None) -> Array | None:
        own = slice(starts[index], starts[index] + sizes[index])
        return None if given is None else given[own if order is None else order[own]]

    def batch(index: int) -> Batch:
        inputs = workload.inputs(index)
        outputs = task.outputs_to_score(inputs, lambda: workload.reference(index))
        answers = task.postprocess(inputs, outputs) if is_postprocessed else outputs
        return Batch(inputs, answers, sizes[index])

    filled = [index for index in scored if sizes[index]]
    if not filled:
        raise ModelError("The samples have no rows to score. Give some with --inputs.")
    # Examples that are not stored must be computed, and are large.
    spaced = filled[:: math.ceil(len(filled) / (_EXAMPLES if task.scores_stored_samples else 1))]
    example_labels = None if given is None else [np.asarray(own_labels(i)) for i in spaced]
    examples = list(map(batch, spaced))
    evidence = Evidence(settings, name, output, examples, example_labels, given, total, task.labels)
    baseline = Baseline(_fit(evidence), math.nan, sizes, {}, {}, is_postprocessed)
    counted = [index for index, _ in in_split(list(scored.items()), Split.ALL)]
    rows = baseline.rows(workload, counted)
    with tempfile.TemporaryDirectory() as folder:
        chance = Chance(baseline.score, rows, examples, Path(folder))
        for index in filled:
            answered = batch(index)
            truth = baseline.score.store(rows, index, answered, own_labels(index))
            chance.add(index, answered, truth, own_labels(index, shuffled))
        baseline.reference = baseline.score.value(rows, rows)
        baseline.constant, baseline.chance = chance.of_a_constant(), chance.if_not_beaten()
    baseline.outputs = tuple(baseline.score.reads(rows))
    return baseline, evidence.notes


def _require_fit(task: Task, output: str, name: str) -> None:
    info = task.info
    if not info.inputs:
        raise ModelError("The model has no inputs, so there are no samples. Leave --score out.")
    outputs = task.scorable_outputs(info, name)
    if output and output not in outputs:
        raise ModelError(
            f"--score names '{output}', which cannot be scored.{suggest(output, outputs)} Choose "
            f"from {', '.join(outputs)}."
        )


def _size(workload: Workload, index: int, sample: Sample, name: str) -> int:
    inputs = workload.inputs(index)
    if name == "map" and (image := max(inputs.values(), key=np.size)).ndim > 2:
        return len(image) if image.ndim == 4 else 1  # The count of boxes may be any number.
    return count_rows(inputs, workload.reference(index) if sample.gates else inputs)


def _fit(evidence: Evidence) -> AnyScore:
    if is_function(evidence.name):
        return UserScore.fit(evidence)
    if evidence.name in _FITS:
        return _FITS[evidence.name](evidence)
    kind, _, written = evidence.name.partition("@")
    k = int(written)
    if kind == "ndcg":
        return Ndcg.fit(evidence, k)
    names = [evidence.named_output] if evidence.named_output else evidence.examples[0].outputs
    if all(re.search(CLASS_OUTPUT, name.lower()) for name in names):
        return ClassAccuracy.fit(evidence, k)
    return Recall.fit(evidence, k)


def _remarks(settings: Settings, name: str, baseline: Baseline) -> list[str]:
    """Refuse a reference score that no drop can be measured from, and warn of a strange one."""
    value = baseline.reference
    is_own = is_function(name)
    if not math.isfinite(value):
        cause = f"it is {value}, and must be finite" if is_own else baseline.score.if_empty
        raise ModelError(f"The reference has no {name}: {cause}. Check --inputs and --labels.")
    is_low = value < _SUSPICIOUSLY_LOW and not (is_own or baseline.score.lower_is_better)
    if not (settings.labels and is_low):
        return []
    if value <= 0:
        raise ModelError(f"The reference's {name} is {value:g}, so any engine would do. {_ADVICE}")
    return [f"The reference's {name} is only {value:.3g}. {_ADVICE}"]
