"""What the sweep of a model in parts takes, and what it asks of each part's own sweep."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from routetune.configs.errors import ConfigError
from routetune.configs.flags import changed_options
from routetune.configs.settings import Settings
from routetune.configs.sources import Source
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.generation.encoder_decoder import LOGITS, rows_that_fit
from routetune.evaluators.model import layout
from routetune.evaluators.model.dimensions import axis_name
from routetune.evaluators.model.steps import IDS
from routetune.evaluators.tasks.encoder_decoder.recording import BATCHES, CALIBRATION, INPUTS
from routetune.storage.sweep_record import PartSweep

SCORE = "wer"
_TAKEN = (
    *("routes", "fixed", "backend", "device", "search", "plugin", "prompt_tokens", "max_context"),
    *("inputs", "calibration", "processor", "score", "labels", "max_drop", "min_score"),
    *("budget", "max_trials", "trial_timeout", "jobs", "seed", "keep_engines"),
    *("timing_cache", "verbose", "task"),
)
# A part's own gate only sifts out what is clearly wrong. The score of the whole decides.
_COSINE_THRESHOLD, _KL_THRESHOLD = 0.01, 0.05
# The rest of a budget is for gating and timing the whole.
_PARTS_SHARE = 0.7


def require_suitable(settings: Settings, *, has_raw_data: bool) -> None:
    """Refuse what a sweep of a model in parts could not honour."""
    alone = "or name one of its ONNX files to tune that alone"
    for option, _ in changed_options(replace(settings, given=None)):
        if option.name not in _TAKEN:
            raise ConfigError(f"A model in parts takes no {option.flag}. Leave it out, {alone}.")
    if settings.score not in (None, SCORE):
        raise ConfigError(f"A model in parts is judged by its words. Use --score {SCORE}, {alone}.")
    if not (settings.inputs and has_raw_data):
        raise ConfigError(
            f"A model in parts is tuned on real runs. Give texts or clips with --inputs, {alone}."
        )


def limits_of(settings: Settings, waiting: Sequence[PartSweep], spent_s: float) -> dict[str, Any]:
    """The limits of the first part that waits, in proportion to its time."""
    share, budget_s, max_trials = waiting[0].share, settings.budget_s, settings.max_trials
    if budget_s is not None:
        left_s = _PARTS_SHARE * budget_s - spent_s
        budget_s = max(left_s * share / sum(part.share for part in waiting), 1.0)
    if max_trials is not None:
        max_trials = max(round(max_trials * share), 1)
    unchanged = {"jobs": settings.jobs, "trial_timeout_s": settings.trial_timeout_s}
    return {"budget_s": budget_s, "max_trials": max_trials, **unchanged}


def part_settings(
    settings: Settings, workload: Workload, part: str, *, on_a_gpu: bool = False
) -> Settings:
    """An ordinary sweep of one file, on the calls that were recorded.

    A CPU takes a batch of any size. A GPU's engine is built, and gated, up to the largest.
    """
    assert settings.model is not None
    samples = workload.folder
    folders = [samples / INPUTS / part]
    inputs, dims = workload.info.parts[part].inputs, {}
    if (samples / BATCHES / part).is_dir() and (rows := rows_that_fit(inputs)) > 1:
        folders.append(samples / BATCHES / part)
        ids = next(spec for spec in inputs if spec.name == IDS)
        dims = {str(axis_name(ids, 0)): (1, 1, rows)} if on_a_gpu else {}
    has_logits = part != layout.ENCODER
    return replace(
        settings,
        model=layout.files_in(settings.model)[part],
        part=part,
        dims=dims,
        inputs=tuple(Source(str(folder)) for folder in folders),
        calibration=tuple(Source(str(samples / CALIBRATION / part)) for _ in settings.calibration),
        metric={"": "cos", **({LOGITS: "kl"} if has_logits else {})},
        threshold={"": _COSINE_THRESHOLD, **({LOGITS: _KL_THRESHOLD} if has_logits else {})},
        task=None,
        score=None,
        max_drop=None,
        min_score=None,
        prompt_tokens=None,
        max_context=None,
        processor=None,
        processor_folder=None,
        hub=None,
        given=None,
        notes=(),
    )
