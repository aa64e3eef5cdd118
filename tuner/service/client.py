"""Runs a sweep on another machine's `tune serve`."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from routetune.configs.atomic import replacing
from routetune.configs.errors import ConfigError, MachineError
from routetune.configs.flags import changed_options
from routetune.configs.option import Sent
from routetune.configs.settings import Settings
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.scores.bound import ScoreResult
from routetune.evaluators.model import files, layout
from routetune.routes.route import Route
from routetune.search.listening import Listener, Progress
from routetune.service import fields, request_files
from routetune.service.request_files import Files
from routetune.session import hub
from routetune.session.resolving import named_processor
from routetune.storage.states import PENDING, TrialState
from routetune.storage.trial_record import Speed, Trial

Document = dict[str, Any]

# For how long a server that has gone away is waited for.
_PATIENCE_S = 120


class Client:
    """The service's operations, for the commands that take `--server`."""

    def __init__(self, url: str) -> None:
        token = os.environ.get("ROUTETUNE_TOKEN", "").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise ConfigError("Set ROUTETUNE_TOKEN to the token that `tune serve` printed.")
        self.url = url if "://" in url else f"http://{url}"
        self._headers = {"Authorization": f"Bearer {token}"}

    def submit(self, settings: Settings) -> Document:
        settings = hub.fetched(settings)
        text: dict[str, list[str]] = {}
        for option, value in changed_options(settings):
            if option.sent is Sent.NEVER:
                raise ConfigError(f"{option.flag} cannot be sent to a server. Leave it out.")
            if option.sent is Sent.AS_TEXT:
                text.setdefault(option.name, []).append(value)
        with ExitStack() as stack:
            parts = [
                (field, (name, stack.enter_context(path.open("rb"))))
                for field, named in _uploads(settings).items()
                for name, path in named.items()
            ]
            return self._ask("POST", "", data=text, files=parts)

    def show(self, sweep: str | None) -> Document:
        return self._ask("GET", f"/{self._id(sweep)}")

    def resume(self, sweep: str | None, limits: Mapping[str, str | None]) -> Document:
        given = {name: value for name, value in limits.items() if value is not None}
        return self._ask("POST", f"/{self._id(sweep)}/resume", params=given)

    def download(self, sweep: str | None, format: str, target: Path) -> None:
        if format not in ("engine", "bundle"):
            raise ConfigError("A server gives --format engine or bundle. Choose one of those.")
        with (
            self._request("GET", f"/{self._id(sweep)}/{format}") as response,
            replacing(target) as draft,
            draft.open("wb") as file,
        ):
            file.writelines(response.iter_bytes())

    def follow(self, document: Document, listener: Listener) -> Document:
        """Return the sweep once it has left the queue. It outlasts a restart of the server."""
        told: set[int] = set()
        heard = time.monotonic()
        while document["queue"]["phase"] in ("queued", "running"):
            try:
                with self._request("GET", f"/{self._id(document['sweep'])}/events") as response:
                    for line in response.iter_lines():
                        heard = time.monotonic()
                        if line.startswith("data: "):
                            document = json.loads(line.removeprefix("data: "))
                            _tell(document, told, listener)
            except MachineError:
                if time.monotonic() - heard > _PATIENCE_S:
                    raise
                time.sleep(1)
        if document["queue"]["phase"] != "done":
            cause = document["queue"]["error"] or "It was cancelled."
            raise MachineError(f"Sweep {document['sweep']} stopped on the server. {cause}")
        return document

    def _id(self, sweep: str | None) -> str:
        if sweep is None:
            sweep = next((row["sweep"] for row in self._ask("GET", "")["sweeps"]), None)
        if not sweep:
            raise ConfigError(
                f"{self.url} has no such sweep. Start one with `tune sweep --server`."
            )
        return quote(sweep, safe="")

    def _ask(self, method: str, path: str, **body: Any) -> Document:
        with self._request(method, path, **body) as response:
            return dict(json.loads(response.read()))

    @contextmanager
    def _request(self, method: str, path: str, **body: Any) -> Iterator[httpx.Response]:
        url, timeout = f"{self.url.rstrip('/')}/v1/sweeps{path}", httpx.Timeout(900, connect=10)
        try:
            with httpx.stream(
                method, url, headers=self._headers, timeout=timeout, **body
            ) as response:
                if not response.is_success:
                    raise _refusal(response)
                yield response
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
            raise ConfigError(f"--server cannot be '{self.url}': {error}") from None
        except (httpx.HTTPError, json.JSONDecodeError) as error:
            raise MachineError(
                f"No answer came from {self.url}: {error}. Check that `tune serve` runs there, and "
                "that the upload is within its limit."
            ) from None


def _refusal(response: httpx.Response) -> Exception:
    try:
        detail = json.loads(response.read())["detail"]
    except (ValueError, KeyError, TypeError):
        detail = response.reason_phrase
    if response.status_code == 401:
        return ConfigError("The server refused the token. Set ROUTETUNE_TOKEN to its own.")
    is_ours = response.is_client_error and response.status_code != 429
    return (ConfigError if is_ours else MachineError)(f"The server answered: {detail}")


def _uploads(settings: Settings) -> dict[str, Files]:
    """The files of each field."""
    if (model := settings.model) is None:
        raise ConfigError("No model is given. Name an ONNX file, as in `tune sweep model.onnx`.")
    parts = layout.onnx_files(model)
    weight_names = [name for part in parts for name in files.weight_files(files.load(part))]
    onnx_files, weights = request_files.model_files(model, weight_names)
    found = {field: request_files.data_files(settings, field) for field in fields.DATA_FILES}
    described = request_files.processor_files(model, named_processor(settings)[1])
    if request_files.needs_processor(settings):
        return {"model": onnx_files, "weights": weights, "processor": described, **found}
    return {"model": onnx_files, "weights": weights | described, **found}


def _trial(told: Mapping[str, Any]) -> Trial:
    """As much of a finished trial as the display of progress shows."""
    latency, scored = told["latency_ms"], told.get("score_detail")
    score = scored and ScoreResult(
        scored["value"],
        scored["reference"],
        lower_is_better=(scored["drop"] > 0) == (scored["value"] > scored["reference"]),
        rows=scored["rows"],
    )
    return Trial(
        told["id"],
        Route(told["route"]),
        TrialState(told["status"]),
        told["reason"],
        accuracy=None if told["loss"] is None else Accuracy(told["losses"], score=score),
        speed=latency and Speed(latency["median"], latency["p99"], told["throughput_qps"]),
        cost=told["cost"],
    )


def _tell(document: Mapping[str, Any], told: set[int], listener: Listener) -> None:
    ahead = document["queue"]["ahead"]
    doing = f"Waiting behind {ahead} on the server" if ahead else "Running on the server"
    trials = [_trial(each) for each in document["trials"] if each["status"] != PENDING]
    eligible = (trial for trial in trials if trial.is_eligible)
    best = min(eligible, key=lambda trial: trial.cost or 0, default=None)
    default = next((trial for trial in trials if trial.id == 0), None)
    heard = document["queue"].get("progress") or {}
    progress = Progress(
        heard.get("doing", doing),
        document["sweep"],
        total=heard.get("total"),
        remaining_s=heard.get("remaining_s"),
        best=best,
        default=default,
    )
    for trial in trials:
        if trial.id not in told:
            told.add(trial.id)
            listener(replace(progress, done=len(told), finished=trial))
    listener(replace(progress, done=len(told)))
