"""What `compare` gives back."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from routetune.api import wording
from routetune.api.documents import SCHEMA, Document, speedup_document
from routetune.api.summary.model import Kind, Statement
from routetune.api.summary.notes import DISTURBANCES
from routetune.evaluators.backends.results import Speedup
from routetune.evaluators.gate.scores.bound import relative_drop
from routetune.storage.trial_record import Trial


@dataclass(frozen=True)
class Scores:
    """The score of a winner and that of its baseline."""

    name: str
    ours: float
    theirs: float
    lower_is_better: bool
    allowed_drop: float
    is_same_samples: bool
    """If not, each is what its own sweep recorded."""

    @property
    def drop(self) -> float:
        """How much worse the winner is, as a share of the baseline's score."""
        return round(relative_drop(self.ours, self.theirs, self.lower_is_better), 9)


@dataclass(frozen=True)
class Comparison:
    """A winner and another engine, timed in the same rounds."""

    sweep: str
    winner: Trial
    against: Trial
    speedup: Speedup
    """Of the winner over the other engine, with its 95% interval."""
    end_to_end_ms: tuple[float, float]
    """Of the winner and of the other engine, with copies."""
    rounds: int
    notes: list[str]
    objective: str = "latency"
    """What `speedup` is of. Between two batch sizes, it is throughput."""
    batches: tuple[int, int] | None = None
    """The samples in a call of the winner and of the other engine, where they differ."""
    baseline: str | None = None
    """The sweep or bundle that the other engine came from, if it is no route of this sweep."""
    is_newer: bool | None = None
    """Whether the winner's sweep was begun after the baseline's. A bundle does not tell."""
    tolerance: float | None = None
    """How much slower than its baseline the winner may be."""
    scores: Scores | None = None

    @property
    def slowdown(self) -> Speedup:
        """How many times as long as the other engine the winner takes."""
        return Speedup(1 / self.speedup.estimate, 1 / self.speedup.high, 1 / self.speedup.low)

    @property
    def verdict(self) -> str:
        """`faster`, `slower` or `no_difference`, said of the winner."""
        if self.speedup.is_real:
            return "faster"
        return "slower" if self.slowdown.is_real else "no_difference"

    @property
    def regressions(self) -> tuple[str, ...]:
        """How the winner is really worse than its baseline."""
        found = []
        if self._is_too_slow:
            per = " for each sample" if self.batches else ""
            taken, allowed = wording.times(self.slowdown.estimate), _percent(self.tolerance or 0)
            found.append(f"it takes {taken} as long{per}, and {allowed} more is allowed")
        if (scores := self.scores) and scores.drop > scores.allowed_drop:
            found.append(
                f"its {scores.name} of {scores.ours:.4g} is {_percent(scores.drop)} worse than "
                f"{scores.theirs:.4g}, and {_percent(scores.allowed_drop)} is allowed"
            )
        return tuple(found)

    @property
    def summary(self) -> list[Statement]:
        """Which is faster and which is more accurate, in words. The first is the headline."""
        said = [Statement(Kind.SPEED, text) for text in self._on_speed()]
        if self.scores:
            said.append(Statement(Kind.ACCURACY, self._on_accuracy(self.scores)))
        if self.against.reason:
            text = f"{_capital(self._names[1])} fails the gate: {self.against.reason}."
            said.append(Statement(Kind.ACCURACY, text))
        said += [Statement(Kind.WARNING, text) for text in self._on_regressions()]
        return said + [Statement(Kind.NOTE, _without_advice(note)) for note in self.notes]

    def to_json(self) -> Document:
        batches = self.batches or (None, None)
        return {
            "schema": SCHEMA,
            "sweep": self.sweep,
            "verdict": self.verdict,
            "objective": self.objective,
            "speedup": speedup_document(self.speedup),
            "winner": _side(self.winner, self.end_to_end_ms[0], batches[0]),
            "against": _side(self.against, self.end_to_end_ms[1], batches[1]),
            "rounds": self.rounds,
            "notes": self.notes,
            "baseline": self.baseline,
            "is_newer": self.is_newer,
            "regressions": list(self.regressions),
            "summary": msgspec.to_builtins(self.summary),
        }

    @property
    def _is_too_slow(self) -> bool:
        is_held = self.tolerance is not None and self.verdict == "slower"
        return is_held and self.slowdown.estimate > 1 + (self.tolerance or 0)

    @property
    def _names(self) -> tuple[str, str]:
        if self.baseline is None:
            route = self.against.route
            return "the winner", wording.brief_route(route) if route else "the default route"
        if self.is_newer is None:
            return f"sweep {self.sweep}", self.baseline
        ours, theirs = ("newer", "older") if self.is_newer else ("older", "newer")
        return f"the {ours} sweep {self.sweep}", f"the {theirs} {self.baseline}"

    def _on_speed(self) -> Iterator[str]:
        ours, theirs = self._names
        if self.verdict == "no_difference":
            yield f"{_capital(ours)} and {theirs} show no real difference in speed."
            sureness = wording.interval(self.speedup, self.rounds)
            yield f"Any gap is noise, or under 1% ({sureness})."
        else:
            lead = self.speedup if self.verdict == "faster" else self.slowdown
            what = {"p99": " at p99", "throughput": " in throughput"}.get(self.objective, "")
            yield f"{_capital(ours)} is {self.verdict} than {theirs}{what}."
            sureness = wording.interval(lead, self.rounds)
            which = "It has" if self.verdict == "faster" else "The other has"
            yield f"{which} {wording.times(lead.estimate)} the speed ({sureness})."
        if self.batches:
            yield "Their batches are {} and {}, so samples a second are compared.".format(
                *self.batches
            )

    def _on_accuracy(self, scores: Scores) -> str:
        ours, theirs = self._names
        which = "is about as accurate as"
        if abs(scores.drop) > scores.allowed_drop:
            which = "is less accurate than" if scores.drop > 0 else "is more accurate than"
        basis = "on the same samples" if scores.is_same_samples else "as their own sweeps recorded"
        both = f"{scores.name} {scores.ours:.4g} against {scores.theirs:.4g}"
        return f"{_capital(ours)} {which} {theirs}: {both}, {basis}."

    def _on_regressions(self) -> Iterator[str]:
        if self._is_too_slow:
            allowed = _percent(self.tolerance or 0)
            yield f"This is a regression: it is slower by more than the {allowed} allowed."
        if (scores := self.scores) and scores.drop > scores.allowed_drop:
            allowed = _percent(scores.allowed_drop)
            yield f"This is a regression: its {scores.name} worsened by over the {allowed} allowed."


def _side(trial: Trial, end_to_end_ms: float, batch: int | None) -> Document:
    return {
        "route": dict(trial.route),
        "status": trial.status,
        "reason": trial.reason,
        "loss": trial.loss,
        "score": trial.score,
        "latency_ms": {"median": trial.median_ms, "p99": trial.p99_ms},
        "throughput_qps": trial.throughput_qps,
        "batch": batch,
        "end_to_end_ms": end_to_end_ms,
        "engine_sha256": trial.engine_sha256,
    }


def _without_advice(note: str) -> str:
    return f"{DISTURBANCES[note]}, and compare again." if note in DISTURBANCES else note


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _capital(name: str) -> str:
    """A route and a file's name stay as they are typed."""
    return name.capitalize() if name.startswith(("the ", "sweep ")) else name
