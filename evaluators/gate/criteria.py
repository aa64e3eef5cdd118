"""What the gate asks of each output. This loads no runtime."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

from routetune.configs.errors import suggest
from routetune.configs.settings import Settings
from routetune.evaluators import tasks
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.metrics import AUTO, Metric
from routetune.evaluators.gate.scores.bound import ScoreCheck
from routetune.evaluators.model.specs import ModelInfo

DEFAULT_METRIC = AUTO
DEFAULT_THRESHOLD = 0.01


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


@dataclass(frozen=True)
class Criteria:
    """All the checks of a sweep's gate.

    An output without one must still have the right shape, type and finiteness. Integers and bools
    without one must be equal.
    """

    checks: tuple[Check, ...]
    score: ScoreCheck | None = None
    """If set, it decides, and there are no checks."""

    @classmethod
    def of(cls, settings: Settings, info: ModelInfo) -> Self:
        """The checks that the settings ask for on this model."""
        if score := ScoreCheck.of(settings):
            return cls((), score)
        floats = [spec.name for spec in info.outputs if spec.dtype.startswith("float")]
        exact = [spec.name for spec in info.outputs if spec.name not in floats]
        _require_names("--metric", settings.metric, floats, "float outputs")
        _require_names("--mismatch-rate", settings.mismatch_rate, exact, "integer or bool outputs")

        def check(name: str, output: str, metric: str, usual: float = DEFAULT_THRESHOLD) -> Check:
            threshold = _for(name, settings.threshold) or usual
            parameters = settings.atol, settings.rtol, settings.top_k, settings.class_axis
            return Check(name, output, Metric(metric, *parameters), threshold)

        if "" not in settings.metric and (usual := tasks.of(info).default_checks(info)):
            checks = [
                replace(check(c.name, c.output, c.metric, c.threshold), is_mean=True) for c in usual
            ]
            checks += [check(name, name, metric) for name, metric in settings.metric.items()]
        else:
            checks = [check(n, n, settings.metric.get(n) or _overall(settings)) for n in floats]
        _require_names("--threshold", settings.threshold, [c.name for c in checks], "float outputs")
        for name in exact:
            if rate := _for(name, settings.mismatch_rate):  # The rate itself is allowed.
                checks.append(
                    replace(check(name, name, "mismatch"), threshold=math.nextafter(rate, 2))
                )
        return cls(tuple(checks))

    def checks_of(self, output: str) -> list[Check]:
        """Those on one output."""
        return [check for check in self.checks if check.output == output]

    def reason(self, accuracy: Accuracy) -> str | None:
        """Why it does not pass, or None if it does."""
        if accuracy.loss is None:
            return accuracy.fault or "no output was compared"
        if self.score:
            return self.score.reason(accuracy.score)
        losses = {check: accuracy.losses.get(check.name, math.inf) for check in self.checks}
        failed = [check for check, loss in losses.items() if not loss < check.threshold]
        if not failed:
            return None
        worst = max(failed, key=lambda check: losses[check] / check.threshold)
        reason = (
            f"{worst.metric.label} {losses[worst]:.3g} on '{worst.output}' is not under "
            f"{worst.threshold:g}"
        )
        place = accuracy.places.get(worst.name)
        return f"{reason}: {place}" if place else reason

    def passes(self, accuracy: Accuracy) -> bool:
        """Whether there is no reason to refuse it."""
        return self.reason(accuracy) is None

    def to_json(self) -> dict[str, object]:
        """The checks as JSON shows them. `metric` and `threshold` are those of the first."""
        if self.score:
            first_keys = {"metric": self.score.label, "threshold": self.score.max_drop}
            return {**first_keys, "checks": [], **self.score.to_json()}
        checks = [
            {
                "output": c.output,
                "metric": c.metric.label,
                "threshold": float(f"{c.threshold:.12g}"),
            }
            for c in self.checks
        ]
        first = checks[0] if checks else {"metric": "exact", "threshold": None}
        return {"metric": first["metric"], "threshold": first["threshold"], "checks": checks}


def _overall(settings: Settings) -> str:
    return settings.metric.get("", DEFAULT_METRIC)


def _for(name: str, by_output: Mapping[str, float]) -> float | None:
    return by_output.get(name, by_output.get(""))


def _require_names(flag: str, names: Collection[str], known: list[str], kind: str) -> None:
    for name in names:
        if name and name not in known:
            raise ModelError(
                f"{flag} names '{name}', which is not among the model's {kind}."
                f"{suggest(name, known)} They are: {', '.join(known) or 'none'}."
            )
