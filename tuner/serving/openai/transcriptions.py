"""`/v1/audio/transcriptions`."""

import asyncio
import io
import math
from typing import Any, Literal

from starlette.responses import PlainTextResponse, Response

from routetune.evaluators.data.raw.processor import data_library
from routetune.evaluators.tasks.transcribe.transcript import Transcript
from routetune.serving import fields
from routetune.serving.arrays import to_json
from routetune.serving.endpoint import Events
from routetune.serving.exchange import Exchange, json_response, uploaded
from routetune.serving.fields import ModelChoice
from routetune.serving.refusals import Refusal, bad_field

# Two channels at 48 kHz. A small file of silence can hold far more for each second, and would
# fill the memory once decoded.
_SAMPLES_PER_S = 96_000


class _Asked(ModelChoice, kw_only=True):
    file: Any
    language: str | None = None
    response_format: Literal["json", "text"] = "json"
    stream: bool = False
    temperature: float = 0
    prompt: str = ""


async def answer(exchange: Exchange) -> Response | Events:
    """The text of an uploaded clip."""
    asked = await exchange.form(_Asked)
    fields.require_unset(asked, "temperature", "prompt")
    file = uploaded("file", asked.file)
    model = exchange.enter(asked.model, "transcribe")
    duration_s = await asyncio.to_thread(_duration_s, file, exchange.limits.audio_s)
    heard = await model.call("transcribe", file, language=asked.language or None, stream=True)
    exchange.held.enter_context(heard)
    if asked.stream:
        return _events(heard)
    await heard
    if asked.response_format == "text":
        return PlainTextResponse(heard.text + "\n")
    usage = {"type": "duration", "seconds": math.ceil(duration_s)}
    return json_response({"text": heard.text, "usage": usage})


async def _events(heard: Transcript) -> Events:
    async for text in heard:
        yield to_json({"type": "transcript.text.delta", "delta": text})
    yield to_json({"type": "transcript.text.done", "text": heard.text})


def _duration_s(file: bytes, most_s: float) -> float:
    """Refuses a clip that is too long, without decoding it."""
    library = data_library("soundfile")
    try:
        stated = library.info(io.BytesIO(file))
    except library.SoundFileError:
        raise bad_field("file", "cannot be read as audio. Send WAV, FLAC, Ogg or MP3.") from None
    most_s *= min(1, _SAMPLES_PER_S / (stated.samplerate * stated.channels))
    if stated.duration > most_s:
        message = (
            f"'file' lasts {stated.duration:,.1f} s, and at its sample rate the limit is "
            f"{most_s:,.4g} s. Cut it into shorter clips, or raise --max-audio."
        )
        raise Refusal(413, message, "file")
    return float(stated.duration)
