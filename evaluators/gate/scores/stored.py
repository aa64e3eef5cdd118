"""What the coordinator may ask about a sweep's score. This loads no runtime."""

import hashlib
from pathlib import Path

import msgspec

from routetune.configs.settings import Settings
from routetune.configs.sources import is_function
from routetune.evaluators.data.samples.workload import Split, Workload
from routetune.evaluators.gate.scores.bound import ScoreCheck, split_output
from routetune.evaluators.model import fingerprint as hashes

BASELINE = "score.json"
VOCABULARIES = ("vocab.json", "tokens.txt")


class _Summary(msgspec.Struct):
    """The part of the stored baseline that needs no score to read."""

    reference: float
    sizes: dict[int, int]
    outputs: tuple[str, ...] = ()


def reference_score(workload: Workload) -> float | None:
    """The reference's score over all the samples, or None if the sweep has no score."""
    return summary.reference if (summary := _summary(workload)) else None


def outputs_read(workload: Workload, bound: ScoreCheck | None) -> tuple[str, ...]:
    """The outputs that a score stands for."""
    if bound and bound.stands_alone:
        return tuple(spec.name for spec in workload.info.outputs)
    summary = bound and _summary(workload)
    return summary.outputs if summary else ()


def can_hold_out(workload: Workload, *, calibrated: bool) -> bool:
    """Whether anything is left to judge a repair that has tuned on the tuning part."""
    summary = _summary(workload)
    if summary is None:
        return bool(workload.gated(calibrated=calibrated, split=Split.HELD_OUT))
    samples = workload.samples
    unseen = [i for i in summary.sizes if not (calibrated and samples[i].calibrates)]
    return sum(summary.sizes[index] for index in unseen) > 1


def fingerprint(settings: Settings) -> str:
    """A hash of all that settles the scores, which the bound does not."""
    assert settings.score is not None
    files = hashes.function_files([settings.score] if is_function(settings.score) else [])
    files += [Path(settings.labels)] if settings.labels else []
    if split_output(settings.score)[1] == "wer" and (vocabulary := vocabulary_file(settings)):
        files.append(vocabulary)
    settled = (settings.score, settings.class_axis, hashes.fingerprint(files))
    return hashlib.sha256(repr(settled).encode()).hexdigest()


def vocabulary_file(settings: Settings) -> Path | None:
    """A speech model's tokens: beside it, above its onnx folder, or with labels or processor."""
    assert settings.model is not None
    folders = [settings.model.parent]
    if folders[0].name == "onnx":
        folders.append(folders[0].parent)
    if settings.labels:
        folders.append(Path(settings.labels).parent)
    if settings.processor_folder:
        folders.append(settings.processor_folder)
    candidates = (folder / name for folder in folders for name in VOCABULARIES)
    return next((path for path in candidates if path.is_file()), None)


def _summary(workload: Workload) -> _Summary | None:
    path = workload.folder / BASELINE
    return msgspec.json.decode(path.read_bytes(), type=_Summary) if path.exists() else None
