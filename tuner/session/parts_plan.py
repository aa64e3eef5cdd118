"""What is settled of a model in parts before any is tuned, and what each part's sweep is asked."""

import time
from dataclasses import replace
from pathlib import Path

from routetune.configs import encoding
from routetune.configs.errors import ConfigError
from routetune.configs.flags import changed_options
from routetune.configs.settings import Settings
from routetune.configs.sources import Source
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate.criteria import KL_THRESHOLD, Criteria
from routetune.evaluators.gate.scores.bound import ScoreCheck
from routetune.evaluators.model import layout
from routetune.evaluators.model.fingerprint import fingerprint
from routetune.evaluators.parts.model import LOGITS
from routetune.evaluators.parts.recording import SUMMARY, Recording
from routetune.routes import expression
from routetune.session.records import new_id
from routetune.session.survey import run_all, survey
from routetune.storage.activity import take_up
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import Identity, PartSweep, SweepRecord, Whole
from routetune.workers.executor import Executor, JobFailure
from routetune.workers.recording_jobs import CALIBRATION, INPUTS, RecordParts
from routetune.workers.source_jobs import ListWeightFiles, run_here

SCORE = "wer"
_TAKEN = (
    *("routes", "fixed", "backend", "device", "search", "plugin", "prompt_tokens", "max_context"),
    *("inputs", "calibration", "processor", "score", "labels", "max_drop", "min_score"),
    *("budget", "max_trials", "trial_timeout", "jobs", "seed", "keep_engines"),
    *("timing_cache", "verbose"),
)
# A part's own gate only sifts out what is clearly wrong. The score of the whole decides.
_COSINE_THRESHOLD = 0.01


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


def new_record(settings: Settings, executor: Executor) -> SweepRecord:
    """The record of a sweep of the whole. Its parts are known once they have been recorded."""
    assert settings.model is not None
    expression.check_limits(settings.routes or "")
    paths = list(layout.files_in(settings.model).values())
    settings = replace(settings, score=SCORE)
    found = survey(replace(settings, model=None), executor)
    weights = []
    for path, named in zip(
        paths, run_all(executor, [*map(ListWeightFiles, paths)], settings), strict=True
    ):
        if isinstance(named, JobFailure):
            raise ModelError(f"{path} could not be read: {named}. Export it again.")
        weights += named
    identity = identity_of(settings, found.machine, tuple(weights))
    whole = Whole(identity, tuple(weights), Criteria((), ScoreCheck.of(settings)))
    now, routes = time.time(), settings.routes or "all that suits each part"
    notes = (found.why, *settings.notes)
    return SweepRecord(
        new_id(),
        now,
        now,
        settings,
        found.machine,
        routes,
        settings.search,
        notes=notes,
        whole=whole,
    )


def identity_of(settings: Settings, machine: Machine, weight_files: tuple[str, ...]) -> Identity:
    """Hash the model's files as they are now. Prepared folders are named by their hashes."""
    assert settings.model is not None and settings.processor_folder is not None
    return Identity(
        model=fingerprint(list(layout.files_in(settings.model).values())),
        weight_files=fingerprint([settings.model / name for name in weight_files]),
        plugins=fingerprint([Path(library) for library in settings.plugins]),
        inputs=f"{Path(settings.inputs[0].path).name} {settings.processor_folder.name}",
        reference="",
        calibration=" ".join(Path(source.path).name for source in settings.calibration),
        gate_code="",
        seed=settings.seed,
        runtime=f"{machine.backend} {machine.version}",
        device=machine.hardware,
        driver=machine.driver,
    )


def asks_the_same(one: SweepRecord, other: SweepRecord) -> bool:
    """Whether two sweeps of a whole differ at most in their limits."""

    def request(record: SweepRecord) -> object:
        whole, settings = record.whole, record.settings
        asked = (settings.routes, settings.search, dict(settings.fixed))
        return whole and (whole.identity, whole.criteria, asked)

    return request(one) == request(other)


def recorded(record: SweepRecord, folder: WorkFolder) -> tuple[SweepRecord, Recording]:
    """Run the whole on its examples, unless that was done. Return the record with its parts."""
    assert record.whole is not None
    target = folder.prepared / record.whole.recording
    take_up(target)
    if not (target / SUMMARY).is_file():
        run_here(RecordParts(record.settings, target), record.settings)
    recording = recording_of(record, folder)
    by_time = sorted(recording.shares.items(), key=lambda entry: -entry[1])
    parts = record.whole.parts or tuple(PartSweep(name, share) for name, share in by_time)
    return replace(record, whole=replace(record.whole, parts=parts)), recording


def recording_of(record: SweepRecord, folder: WorkFolder) -> Recording:
    """What the reference did with this sweep's examples."""
    assert record.whole is not None
    path = folder.prepared / record.whole.recording / SUMMARY
    try:
        return encoding.decode(path.read_text("utf-8"), Recording)
    except (OSError, ValueError, encoding.DecodeError):
        raise ModelError(
            f"{path} is gone or damaged. Remove its folder, and run `tune resume {record.id}`."
        ) from None


def part_settings(record: SweepRecord, part: str, folder: WorkFolder) -> Settings:
    """An ordinary sweep of one file, on the calls that were recorded."""
    assert record.whole is not None and record.settings.model is not None
    settings, samples = record.settings, folder.prepared / record.whole.recording
    has_logits = part != layout.ENCODER
    return replace(
        settings,
        model=layout.files_in(record.settings.model)[part],
        part=part,
        inputs=(Source(str(samples / INPUTS / part)),),
        calibration=tuple(Source(str(samples / CALIBRATION / part)) for _ in settings.calibration),
        metric={"": "cos", **({LOGITS: "kl"} if has_logits else {})},
        threshold={"": _COSINE_THRESHOLD, **({LOGITS: KL_THRESHOLD} if has_logits else {})},
        score=None,
        max_drop=None,
        min_score=None,
        prompt_tokens=None,
        max_context=None,
        processor=None,
        hub=None,
        given=None,
        notes=(),
    )
