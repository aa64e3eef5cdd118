"""Speech to text, with OpenAI's client."""

from pathlib import Path

import numpy as np
import openai
import pytest

import routetune
from support import parts
from support.serving import bundled, served

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listener")
    parts.clip(folder / "clips" / "0.wav", parts.levels("AB BA"))
    bundle = bundled(parts.ctc_model(folder / "model"), "ears", inputs=folder / "clips")
    with routetune.load(bundle) as engine, served({"ears": engine}, audio_s=2) as client:
        engine.warm_up()
        yield client


@pytest.fixture
def transcribe(client):
    def ask(samples=parts.levels("BA AB"), rate=parts.RATE, **options):  # noqa: B008
        file = parts.clip(Path("clip.flac"), samples, rate)
        return client.audio.transcriptions.create(**{"model": "ears", "file": file} | options)

    return ask


def test_a_clip_is_heard_in_each_form(transcribe):
    answer = transcribe(temperature=0)
    assert (answer.text, answer.usage.seconds) == ("BA AB", 1)
    assert transcribe(response_format="text") == "BA AB\n"
    *deltas, done = transcribe(stream=True)
    assert "".join(each.delta for each in deltas) == done.text == "BA AB"


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"prompt": "Dr Who"}, "prompt"),
        ({"temperature": 0.5}, "temperature"),
        ({"response_format": "srt"}, "response_format"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities[]"),
        ({"file": b"no audio"}, "file"),
    ],
)
def test_what_cannot_be_honoured_is_named(transcribe, options, field):
    with pytest.raises(openai.BadRequestError) as caught:
        transcribe(**options)
    assert caught.value.param == field


@pytest.mark.parametrize(("shape", "rate"), [(33_000, 16_000), ((96_000, 8), 96_000)])
def test_a_clip_that_is_too_long_or_dense_is_refused(transcribe, shape, rate):
    with pytest.raises(openai.APIStatusError, match="--max-audio") as caught:
        transcribe(np.zeros(shape), rate)
    assert caught.value.status_code == 413


def test_a_path_in_place_of_the_file_is_not_opened(server):
    path = parts.clip(Path("clip.wav").absolute(), parts.levels("AB"))
    response = server.http.post("/v1/audio/transcriptions", files={"file": (None, str(path))})
    assert response.status_code == 400
    assert "must be an uploaded file" in response.text
