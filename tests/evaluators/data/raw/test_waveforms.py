"""Audio files, as samples and as labels, and a CTC model from clips to text."""

from pathlib import Path

import numpy as np
import pytest

import routetune
from routetune import InputError
from routetune.configs.settings import make_settings
from routetune.evaluators.data.raw import waveforms
from routetune.evaluators.data.raw.processor import AudioSteps
from routetune.evaluators.tasks.preparing import prepare
from support import parts

SAID = {"1.wav": "AB A", "2.flac": "B", "10.WAV": "BA AB"}


@pytest.fixture
def model(tmp_path):
    for name, letters in SAID.items():
        parts.clip(tmp_path / "clips" / name, parts.levels(letters))
    return parts.ctc_model(tmp_path / "model")


def prepared(model, **options):
    settings = make_settings(None, {"model": model, "inputs": "clips", "score": "wer", **options})
    return prepare(settings, [model.parent], Path("store"))


@pytest.mark.parametrize(
    ("name", "rate"), [("a.wav", 44_100), ("a.flac", 8_000), ("a.ogg", 48_000)]
)
def test_another_rate_in_stereo_is_heard_alike(tmp_path, name, rate):
    tone = parts.tones("the", rate)
    path = parts.clip(tmp_path / name, np.stack([1.5 * tone, 0.5 * tone], axis=1), rate)
    heard = waveforms.read(path, parts.RATE)
    np.testing.assert_allclose(heard[400:-400], parts.tones("the")[400:-400], atol=0.05)


def test_a_long_clip_is_cut_at_its_pauses_and_loses_nothing():
    sound = parts.levels("AAAA AAA AAAA")
    pieces = list(waveforms.pieces(sound, AudioSteps(parts.RATE, 1, 16_000)))
    assert np.array_equal(np.concatenate(pieces), sound) and len(pieces) == 3
    assert all(len(piece) <= 16_000 for piece in pieces) and pieces[0][-1] == pieces[1][-1] == 0


def test_transcripts_beside_the_clips_are_labels_and_strays_are_named(model):
    for name, letters in SAID.items():
        Path("clips", name).with_suffix(".txt").write_text(f"{letters}\r\n", "utf-8-sig")
    Path("clips/.DS_Store").write_bytes(b"\0")
    Path("clips/cover.pdf").write_bytes(b"\0")
    settings = prepared(model)
    assert np.load(settings.labels).tolist() == list(SAID.values())
    assert "were not read: cover.pdf." in " ".join(settings.notes)
    Path("clips/2.txt").unlink()
    with pytest.raises(InputError, match=r"2\.flac' has no transcript"):
        prepared(model)


def test_a_table_of_transcripts_may_be_in_any_order(model):
    rows = [f"{name};{letters}" for name, letters in reversed(SAID.items())]
    Path("clips/metadata.csv").write_text("\n".join(["file_name;transcription", *rows]))
    assert np.load(prepared(model).labels).tolist() == list(SAID.values())
    Path("clips/2.flac").rename("clips/3.flac")
    with pytest.raises(InputError, match=r"no row for 3\.flac"):
        prepared(model)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"RIFF", "cannot be read as audio"),
        (np.zeros(0), "is empty"),
        (np.zeros(500_000), "lasts 31"),
    ],
)
def test_a_clip_that_will_not_do_is_named(model, content, message):
    if isinstance(content, bytes):
        Path("clips/bad.wav").write_bytes(content)
    else:
        parts.clip(Path("clips/bad.wav"), content)
    with pytest.raises(InputError, match=rf"bad\.wav {message}"):
        prepared(model)


def test_a_ctc_model_is_scored_and_transcribes(model):
    Path("said.txt").write_text("AB A\nB\nBA BB")
    options = {"device": "cpu", "max_trials": 1, "jobs": 1}
    result = routetune.sweep(model, inputs="clips", labels="said.txt", score="wer", **options)
    assert result.winner.score == 0.2
    with routetune.load(routetune.export(output="model.bundle", format="bundle")) as engine:
        assert engine.transcribe(["clips/1.wav", "clips/2.flac"]) == ["AB A", "B"]
        assert engine.transcribe(parts.levels("A")[:900]) == "A"
        assert engine.transcribe(parts.levels("A B " * 45)) == " ".join("AB" * 45)
        with pytest.raises(InputError, match="Give a path"):
            engine.transcribe(np.zeros((20, 20)))
