"""What a bundle says of its engine. The field names are the keys of its `manifest.json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.results import Speedup
from routetune.evaluators.gate.criteria import Check
from routetune.evaluators.gate.scores.bound import ScoreCheck
from routetune.evaluators.model.specs import ModelInfo


@dataclass(frozen=True)
class SourceModel:
    """The model that was swept."""

    name: str
    sha256: str
    weights_sha256: str


@dataclass(frozen=True)
class Manifest:
    """All that is needed to check an engine and to run it."""

    routetune: str
    """The version that wrote it."""
    sweep: str
    route: Mapping[str, str]
    run_settings: Mapping[str, str]
    objective: str
    verdict: str
    speedup: Speedup | None
    measurements: Mapping[str, Any]
    """Its trial, as the JSON of `tune show` gives it."""
    model: SourceModel
    plugins: Mapping[str, str]
    """Each library's file name, by its hash."""
    machine: Machine
    info: ModelInfo
    checks: tuple[Check, ...]
    score: ScoreCheck | None = None
    """What stands for the score, where there was one."""
