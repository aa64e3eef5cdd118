"""A sweep as the ledger holds it.

A field may be added if its default fits the sweeps that are stored. Any other change needs a
migration.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from routetune.configs.settings import Settings
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.results import Speedup
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.passes.precision.repair import Repair
from routetune.routes.build_variance import BuildVariance
from routetune.routes.route import Route
from routetune.storage.trial_record import Speed, Trial


class Verdict(StrEnum):
    """How the finals ended."""

    FASTER = "faster"
    DEFAULT_STANDS = "default_stands"
    DEFAULT_INELIGIBLE = "default_ineligible"
    NONE_ELIGIBLE = "none_eligible"


class Limit(StrEnum):
    """What can stop a search before its strategy is done."""

    BUDGET = "budget"
    MAX_TRIALS = "max_trials"


class OriginKind(StrEnum):
    """The command, other than `sweep`, that made a sweep."""

    IMPORT = "import"
    SELECT = "select"
    RECHECK = "recheck"


@dataclass(frozen=True)
class Origin:
    """What a sweep was made from."""

    kind: OriginKind
    source: str
    """The earlier sweep's id, or the imported file's path."""


@dataclass(frozen=True)
class Identity:
    """What the measurements hold for. Files are given by their hashes."""

    model: str
    weight_files: str
    plugins: str
    inputs: str
    reference: str
    calibration: str
    gate_code: str
    seed: int
    runtime: str
    device: str
    driver: str
    score: str = ""
    """Of the score, its labels and any function of the user's."""


@dataclass(frozen=True)
class WarmStart:
    """A route that won an earlier sweep of the same graph, or of a similar one."""

    sweep: str
    route: Route
    repair: Repair | None = None
    """What its repair kept in fp32, if the graph is the same."""


@dataclass(frozen=True)
class StoredPlan:
    """The parts of a plan that were found by looking at the model and the machine."""

    identity: Identity
    model: ModelInfo
    criteria: Criteria
    workload: str
    """The name of the folder that holds its samples and references."""
    listed: tuple[Route, ...] | None = None
    """The routes to try, where there is to be no search."""
    written_precisions: tuple[str, ...] | None = None
    """Those that may win even if they are calibrated on generated samples. None allows any."""
    warm_starts: tuple[WarmStart, ...] = ()


@dataclass(frozen=True)
class PartSweep:
    """One part of a model in several files, and the ordinary sweep that tunes it."""

    name: str
    share: float
    """Of the time in all the parts, as they were given."""
    sweep: str | None = None
    """None until it has begun."""


@dataclass(frozen=True)
class Round:
    """One finalist's calls in one round."""

    latencies_ms: tuple[float, ...]
    """An even selection of them, which shows their distribution."""
    calls: int
    median_ms: float


@dataclass(frozen=True)
class Finalist:
    """A trial's figures from the finals."""

    id: int
    engine_sha256: str
    speed: Speed
    end_to_end_ms: float
    rounds: tuple[Round, ...]
    speedup: Speedup | None = None
    """Over the default route, if that could be timed."""
    requests: Mapping[str, float] = field(default_factory=dict)
    """Of the user's own samples, from raw input to answer. The task's `describe` reads them."""
    batch_budget: int | None = None
    """As `ModelInfo` has it, if a smaller batch than the engine's largest did better."""
    lag: Speedup | None = None
    """The winner's speed-up over it."""
    request_speedup: Speedup | None = None
    """Over the default route on the user's own samples, where `speedup` is the engine's alone."""


@dataclass(frozen=True)
class ThreadGains:
    """The two parts of the speed-up of a winner that sets its own thread count."""

    at_default_threads: Speedup
    from_threads: Speedup


@dataclass(frozen=True)
class Finals:
    """The result of a complete sweep."""

    verdict: Verdict
    winner: int | None
    rounds: int
    finalists: tuple[Finalist, ...]
    stopped_by: Limit | None = None
    displaced: int | None = None
    """A trial that was up to 2% faster than the winner, and clearly less accurate."""
    kept_files: tuple[str, ...] = ()
    """The hashes of the engines and the rewritten model that stay on disk for it."""
    thread_gains: ThreadGains | None = None
    was_busy: bool = False
    """Whether other programs kept the CPU busy while it was the device being timed."""
    build_variance: BuildVariance | None = None
    """For a back end whose builds do not repeat: which of the winner's changes are not chance."""
    is_outdated: bool = False
    """Whether the search has gone on since. These finals stand until new ones replace them."""
    outrun: tuple[int, ...] = ()
    """The finalists that lost on the user's own samples, whatever their engines' times."""

    def finalist(self, trial: int | None) -> Finalist | None:
        return next((each for each in self.finalists if each.id == trial), None)

    @property
    def speedup(self) -> Speedup | None:
        """Of the winner over the default route."""
        winner = self.finalist(self.winner)
        return winner.speedup if winner else None

    @property
    def request_speedup(self) -> Speedup | None:
        """The same, from raw input to answer."""
        winner = self.finalist(self.winner)
        return winner.request_speedup if winner else None


@dataclass(frozen=True)
class SweepRecord:
    """All that is known of a sweep, apart from its trials."""

    id: str
    created: float
    touched: float
    settings: Settings
    machine: Machine
    routes: str
    """The route expression, also where the user gave none."""
    search: str
    """The strategy that runs."""
    plan: StoredPlan | None = None
    """None for an imported sweep, whose model has not been read."""
    origin: Origin | None = None
    notes: tuple[str, ...] = ()
    samples: int | None = None
    """How many were read from `--inputs`. None until the sweep has begun."""
    reference_score: float | None = None
    finals: Finals | None = None
    """None until the sweep is first complete."""
    parts: tuple[PartSweep, ...] = ()
    """For a model in parts, the slowest first."""
    warnings: tuple[str, ...] = ()
    """Those of its notes which say that passing the gate proves little."""

    @property
    def criteria(self) -> Criteria | None:
        """Its gate. An imported sweep has none."""
        return self.plan.criteria if self.plan else None

    @property
    def has_parts(self) -> bool:
        """Whether its model is in several files."""
        return bool(self.plan and self.plan.model.parts)

    @property
    def model_label(self) -> str:
        """The model's file. One in parts goes by the hub id or the folder that the user named."""
        if not self.has_parts:
            return str(self.settings.model)
        given = self.settings.as_given()
        return f"hf:{given.hub.partition('@')[0]}" if given.hub else str(given.model)

    @property
    def model_name(self) -> str:
        """What the user calls the model: its hub id, its checkpoint's folder or its file."""
        given = self.settings.as_given()
        if given.hub:
            return "/".join(given.hub.partition("@")[0].split("/")[:2])
        assert given.model is not None
        names_the_weights = ".safetensors" in given.model.suffixes
        return given.model.parent.name if names_the_weights else given.model.name

    @property
    def part_sweeps(self) -> list[str]:
        """The ids of its parts' sweeps, if it is of a model in parts."""
        return [part.sweep for part in self.parts if part.sweep]

    def as_timed_last(self, trial: Trial) -> Trial:
        """The trial with its times from the finals, if it took part in them."""
        finalist = self.finals.finalist(trial.id) if self.finals else None
        return replace(trial, speed=finalist.speed) if finalist else trial

    def source(self, kind: OriginKind) -> str | None:
        """What it was made from, if that command made it."""
        return self.origin.source if self.origin and self.origin.kind is kind else None
