"""What the gate asks of each output. This loads no runtime."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from routetune.configs.errors import suggest
from routetune.configs.settings import Settings
from routetune.evaluators import tasks
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.metrics import AUTO, MISMATCH, Metric
from routetune.evaluators.gate.scores.bound import ScoreCheck, split_output
from routetune.evaluators.model.specs import ModelInfo

T = TypeVar("T")
DEFAULT_THRESHOLD = 0.01
DEFAULT_MAX_CHANGED = 0.01
# The least repair that passes sits just under the threshold, and new samples then go over it.
_SHARE_FOR_REPAIRS = 0.75
_COUNTED = "integer or bool outputs, or class scores with --inputs and no --metric"


@dataclass(frozen=True)
class Check:
    """One loss of one output, and the threshold that it must stay under."""

    name: str
    """What its loss is stored under: the output's name, unless the output has several checks."""
    output: str
    metric: Metric
    threshold: float
    is_mean: bool = False
    """Whether it holds for the mean over all positions, and not for the worst sample."""
    yields_to_score: bool = False
    """Whether it is dropped if a score reads its output, as is any that the user did not name."""
    max_changed: float | None = None
    """The share of the reference's decisions that may change, if the output holds class scores."""


@dataclass(frozen=True)
class Criteria:
    """All the checks of a sweep's gate.

    An output without one must still have the right shape, type and finiteness. Integers and bools
    without one must be equal, unless the score reads them.
    """

    checks: tuple[Check, ...]
    score: ScoreCheck | None = None
    keeps_rows_apart: bool = False
    """Whether the checks also bound how far a row's answer moves with the rest of its batch."""

    @classmethod
    def of(cls, settings: Settings, info: ModelInfo) -> Self:
        """The checks that the settings ask for on this model."""
        floats = [spec.name for spec in info.outputs if spec.dtype.startswith("float")]
        exact = [spec.name for spec in info.outputs if spec.name not in floats]
        _require_names("--metric", settings.metric, floats, "float outputs")
        named = {*settings.metric, *settings.threshold, *settings.mismatch_rate}

        def check(name: str, output: str, metric: str, threshold: float, **more: Any) -> Check:
            parameters = settings.atol, settings.rtol, settings.top_k, settings.class_axis
            more["yields_to_score"] = bool(settings.score) and name not in named
            return Check(name, output, Metric(metric, *parameters), threshold, **more)

        usual = () if "" in settings.metric else tasks.of(info).default_checks(info)
        checks = [check(c.name, c.output, c.metric, c.threshold, is_mean=True) for c in usual]
        for name in settings.metric if usual else floats:
            metric = _for(name, settings.metric)
            share = {"": DEFAULT_MAX_CHANGED, **settings.mismatch_rate}
            changed = _for(name, share) if settings.inputs and not metric else None
            checks.append(check(name, name, metric or AUTO, DEFAULT_THRESHOLD, max_changed=changed))
        counted = [*exact, *(each.output for each in checks if each.max_changed is not None)]
        _require_names("--mismatch-rate", settings.mismatch_rate, counted, _COUNTED)
        for name in exact:
            if rate := _for(name, settings.mismatch_rate):  # The rate itself is allowed.
                checks.append(check(name, name, MISMATCH, math.nextafter(rate, 2)))
        shapes = (shape for profile in info.profiles for shape in profile.max.values())
        has_batch = info.is_one_call and any(len(shape) > 1 and shape[0] > 1 for shape in shapes)
        name = split_output(settings.score or "")[1]
        score = ScoreCheck(name, stands_alone=False, is_default=settings.score_is_default)
        return cls(tuple(checks), score if name else None, has_batch).under(settings)

    def under(self, settings: Settings) -> Self:
        """The same checks, with the bounds that the settings give."""
        if not self.score and (settings.max_drop, settings.min_score) != (None, None):
            flag = "--min-score" if settings.max_drop is None else "--max-drop"
            raise ModelError(f"{flag} is for a score. Add one, as in --score accuracy.")
        names = [check.name for check in self.checks if check.metric.name != MISMATCH]
        _require_names("--threshold", settings.threshold, names, "float outputs")
        given = {name: _for(name, settings.threshold) for name in names}
        checks = (replace(c, threshold=given.get(c.name) or c.threshold) for c in self.checks)
        return replace(self, checks=tuple(checks), score=self.score and self.score.under(settings))

    def beside(self, scored: Collection[str]) -> Self:
        """Without the checks that yield to a score which reads these outputs."""
        kept = (c for c in self.checks if not (c.yields_to_score and c.output in scored))
        return replace(self, checks=tuple(kept))

    def for_repair(self) -> Self:
        """With tighter bounds, which leave room for the samples that are held out."""
        checks = (replace(c, threshold=_SHARE_FOR_REPAIRS * c.threshold) for c in self.checks)
        checks = (replace(c, max_changed=c.max_changed and c.max_changed / 2) for c in checks)
        score = self.score
        score = replace(score, max_drop=score.max_drop / 2) if score and score.max_drop else score
        return replace(self, checks=tuple(checks), score=score)

    def for_bundle(self, accuracy: Accuracy) -> Self:
        """What one sample can show of such an engine. A function is only named, and never run."""
        checks = []
        for check in self.beside(accuracy.scored).checks:
            _, colon, function = check.metric.name.rpartition(":")
            metric = replace(check.metric, name=colon + function)
            checks.append(replace(check, metric=metric, yields_to_score=False, max_changed=None))
        score = self.score.for_bundle(accuracy.score) if self.score and accuracy.score else None
        return type(self)(tuple(checks), score)

    @property
    def score_name(self) -> str | None:
        """That of its score, if it has one."""
        return self.score.label if self.score else None

    def checks_of(self, output: str) -> list[Check]:
        """Those on one output."""
        return [check for check in self.checks if check.output == output]

    def reason(self, accuracy: Accuracy) -> str | None:
        """Why it does not pass, or None if it does."""
        if accuracy.loss is None:
            return accuracy.fault or "no output was compared"
        checks = self.beside(accuracy.scored).checks
        reason = self.score.reason(accuracy.score) if self.score else None
        reason = reason or _excess(checks, accuracy) or _changed_decisions(checks, accuracy)
        if reason or not (moved := accuracy.neighbours):
            return reason
        reason = moved.fault or _excess([c for c in self.checks if c.name in moved.losses], moved)
        return reason and f"a row's answer depends on the rest of its batch: {reason}"

    def passes(self, accuracy: Accuracy) -> bool:
        """Whether there is no reason to refuse it."""
        return self.reason(accuracy) is None

    def needs_gating_again(self, accuracy: Accuracy) -> bool:
        """Whether the gate stopped early, under a bound so much stricter that this might pass."""
        return bool(self.score and accuracy.score and self.score.stopped_too_soon(accuracy.score))

    def to_json(self, accuracies: Iterable[Accuracy] = ()) -> dict[str, object]:
        """The checks as JSON shows them. `metric` and `threshold` are those of the first.

        Which outputs a score reads, and the reference's score, are known from any engine's result.
        """
        scored = next((each for each in accuracies if each.score), Accuracy({}))
        outputs = scored.scored or [check.output for check in self.checks]
        shown = ((c, float(f"{c.threshold:.12g}")) for c in self.beside(outputs).checks)
        checks = [{"output": c.output, "metric": c.metric.label, "threshold": t} for c, t in shown]
        if self.score:
            return {**self.score.to_json(scored.score), "checks": checks}
        first = checks[0] if checks else {"metric": "exact", "threshold": None}
        return {"metric": first["metric"], "threshold": first["threshold"], "checks": checks}

    def details(self, accuracy: Accuracy | None) -> dict[str, object]:
        """What a trial's JSON says of its accuracy, beyond the losses."""
        details: dict[str, object] = {}
        if self.score and accuracy and accuracy.score:
            details["score_detail"] = self.score.details(accuracy.score)
        if accuracy and (counts := accuracy.decisions.items()):
            details["decisions"] = {name: {"changed": k, "total": n} for name, (k, n) in counts}
        return details


def _excess(checks: Iterable[Check], accuracy: Accuracy) -> str | None:
    losses = {check: accuracy.losses.get(check.name, math.inf) for check in checks}
    failed = [check for check, loss in losses.items() if not loss < check.threshold]
    if not failed:
        return None
    worst = max(failed, key=lambda check: losses[check] / check.threshold)
    reason = f"{worst.metric.label} {losses[worst]:.3g} on '{worst.output}' is not under"
    place = accuracy.places.get(worst.name)
    return f"{reason} {worst.threshold:g}" + (f": {place}" if place else "")


def _changed_decisions(checks: Iterable[Check], accuracy: Accuracy) -> str | None:
    """Any rounding can turn one close call, so one change is allowed however few the rows are."""
    for check in checks:
        changed, total = accuracy.decisions.get(check.output, (0, 1))
        share = check.max_changed
        if share is not None and changed / total > share and changed > (1 if share else 0):
            return (
                f"it changes {changed:,} of the reference's {total:,} decisions in "
                f"'{check.output}', more than {100 * share:g}% (see --mismatch-rate)"
            )
    return None


def _for(name: str, by_output: Mapping[str, T]) -> T | None:
    return by_output.get(name, by_output.get(""))


def _require_names(flag: str, names: Collection[str], known: list[str], kind: str) -> None:
    for name in names:
        if name and name not in known:
            raise ModelError(
                f"{flag} names '{name}', which is not among the model's {kind}."
                f"{suggest(name, known)} They are: {', '.join(known) or 'none'}."
            )
