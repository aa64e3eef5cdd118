"""Turns audio into a model's input. soundfile reads it, and soxr changes its sample rate."""

import io
import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from routetune.evaluators.data.raw.processor import AudioSteps, MelSteps, data_library
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.specs import TensorSpec, describe
from routetune.evaluators.model.tensors import Array, Tensors

_LONGEST_FILE_S = 4 * 3600
_MOST_CHANNELS = 8
# A long clip is cut in the quietest tenth of a second of each piece's last quarter.
_PAUSE_S = 0.1
_SEARCHED_SHARE = 0.25
# Slaney's mel scale: 15 even steps up to 1 kHz, then 27 for each factor of 6.4.
_BEND_HZ, _BEND_MEL, _LOG_STEP = 1000.0, 15.0, np.log(6.4) / 27


def read(file: Path | bytes, sample_rate: int, longest_s: float = _LONGEST_FILE_S) -> Array:
    """A file's sound in one channel, at this rate."""
    library = data_library("soundfile")
    name = file if isinstance(file, Path) else "The audio"
    try:
        opened = file.open("rb") if isinstance(file, Path) else io.BytesIO(file)
        with opened, library.SoundFile(opened) as sound:
            own_rate = sound.samplerate
            if sound.frames > longest_s * own_rate:
                raise ModelError(
                    f"{name} lasts {sound.frames / own_rate:,.1f} s, and the limit is "
                    f"{longest_s:,g} s. Cut it into shorter clips."
                )
            samples = sound.read(dtype="float32", always_2d=True)
    except OSError as error:
        raise ModelError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    except library.SoundFileError as error:
        cause = first_line(getattr(error, "error_string", error)).rstrip(".")
        raise ModelError(
            f"{name} cannot be read as audio: {cause}. Save it again as WAV, FLAC, Ogg or MP3."
        ) from None
    return _resampled(_usable(samples.mean(axis=1), name), own_rate, sample_rate)


def of(audio: Any, sample_rate: int | None, wanted_rate: int) -> Array:
    """The sound of a path, of a file's bytes, or of samples that were taken at `sample_rate`."""
    if isinstance(audio, str | os.PathLike | bytes):
        if sample_rate is not None:
            raise ModelError("A file states its own sample rate. Leave sample_rate out.")
        return read(audio if isinstance(audio, bytes) else Path(audio).expanduser(), wanted_rate)
    samples = np.asarray(audio)
    if samples.ndim == 2 and 0 < min(samples.shape) <= _MOST_CHANNELS:
        channels = samples if len(samples) < len(samples.T) else samples.T
    else:
        channels = samples[None]
    if channels.ndim != 2 or not (samples.dtype.kind == "f" or samples.dtype in ("int16", "int32")):
        raise ModelError(
            f"Audio cannot be {samples.dtype} of the shape {samples.shape}. Give a path, a file's "
            "bytes, or an array of samples as floats, int16 or int32."
        )
    if sample_rate is not None and not 1000 <= sample_rate <= 1_000_000:
        raise ModelError(f"sample_rate cannot be {sample_rate!r}. Give it in Hz, as in 44100.")
    full_scale = 1 if samples.dtype.kind == "f" else -np.iinfo(samples.dtype).min
    mono = _usable(channels.mean(axis=0, dtype=np.float32) / full_scale, "The audio")
    return _resampled(mono, sample_rate or wanted_rate, wanted_rate)


def pieces(samples: Array, steps: AudioSteps) -> Iterator[Array]:
    """The clip in pieces that the model takes, cut at pauses."""
    pause = max(1, min(round(_PAUSE_S * steps.sample_rate), steps.max_samples // 4))
    searched = int(_SEARCHED_SHARE * steps.max_samples) // pause * pause
    while len(samples) > steps.max_samples:
        start = steps.max_samples - searched
        energy = np.square(samples[start : steps.max_samples]).reshape(-1, pause).sum(axis=1)
        cut = start + int(energy.argmin()) * pause + pause // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples


def prepare(samples: Array, steps: AudioSteps) -> Array:
    """The model's input for one piece, without a batch dimension."""
    if steps.normalizes:
        samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
    samples = np.pad(samples, (0, max(0, steps.min_samples - len(samples))))
    return _log_mel(samples, steps.mel, steps.sample_rate) if steps.mel else samples


def audio_inputs(inputs: Sequence[TensorSpec], steps: AudioSteps) -> list[TensorSpec]:
    """The input that takes a clip, then any mask of its samples. The model must need no other."""
    required = [spec for spec in inputs if spec.default is None]
    masks = [spec for spec in required if spec.name == "attention_mask" and not steps.mel]
    clips = [spec for spec in required if spec not in masks]
    rank = 3 if steps.mel else 2
    if len(clips) == 1 and clips[0].dtype.startswith("float") and len(clips[0].dims or ()) == rank:
        return clips + masks
    made = "batch x bands x frames" if steps.mel else "batch x samples"
    raise ModelError(
        f"The processor gives floats, as {made}, but the model takes {describe(inputs)}. Give its "
        "samples as .npz files."
    )


def tensors(samples: Array, steps: AudioSteps, inputs: Sequence[TensorSpec]) -> Tensors:
    """One piece as a batch of one, for the inputs that `audio_inputs` found."""
    clip, *masks = inputs
    values = prepare(samples, steps)[None].astype(clip.dtype)
    is_heard = np.arange(values.shape[-1])[None] < len(samples)
    return {clip.name: values, **{spec.name: is_heard.astype(spec.dtype) for spec in masks}}


def _usable(samples: Array, name: object) -> Array:
    if not len(samples) or not np.isfinite(samples).all():
        fault = "holds NaN or infinity" if len(samples) else "is empty"
        raise ModelError(f"{name} {fault}. Record or save it again.")
    return samples


def _resampled(samples: Array, rate: int, wanted_rate: int) -> Array:
    if rate == wanted_rate:
        return samples
    return np.asarray(data_library("soxr").resample(samples, rate, wanted_rate))


def _log_mel(samples: Array, steps: MelSteps, sample_rate: int) -> Array:
    """Whisper's features: 80 dB of the mel power spectrum, scaled to about -1 to 1."""
    padded = np.pad(samples, steps.window // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, steps.window)[:: steps.hop][:-1]
    heard = frames.any(axis=1)  # Most of a short clip is padding.
    power = np.abs(np.fft.rfft(frames[heard] * np.hanning(steps.window + 1)[:-1])) ** 2
    mel = np.zeros((steps.bands, len(frames)), np.float32)
    # Not a matrix product, whose library's threads would spin on while the encoder runs.
    for band, (start, weights) in enumerate(_filters(steps, sample_rate)):
        mel[band, heard] = (power[:, start : start + len(weights)] * weights).sum(axis=1)
    logs = np.log10(np.maximum(mel, 1e-10))
    return np.asarray((np.maximum(logs, logs.max() - 8) + 4) / 4)


@cache
def _filters(steps: MelSteps, sample_rate: int) -> list[tuple[int, Array]]:
    """Each band's first frequency bin and its weights: triangles of equal area."""
    highest = _BEND_MEL + np.log(sample_rate / 2 / _BEND_HZ) / _LOG_STEP
    mels = np.linspace(0, highest, steps.bands + 2)
    above = np.exp(_LOG_STEP * (mels - _BEND_MEL))
    edges = _BEND_HZ * np.where(mels < _BEND_MEL, mels / _BEND_MEL, above)
    bins = np.fft.rfftfreq(steps.window, 1 / sample_rate)
    filters = []
    for low, centre, high in zip(edges, edges[1:], edges[2:], strict=False):
        start, end = np.searchsorted(bins, [low, high])
        triangle = np.interp(bins[start:end], [low, centre, high], [0, 2 / (high - low), 0])
        filters.append((int(start), triangle))
    return filters
