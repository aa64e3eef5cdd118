"""What one server's requests share: its models, its limits and its figures."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from routetune.evaluators.errors import some
from routetune.runtime.engine import LoadedEngine
from routetune.serving.limits import Limits, Room
from routetune.serving.metrics import Metrics
from routetune.serving.refusals import Refusal, bad_field

Reading = Literal["text", "image"]
# The bodies of all the requests under way may add up to so many of the largest.
_BODIES_AT_ONCE = 16


@dataclass(frozen=True)
class Model:
    """A warm bundle, under the name that requests give."""

    name: str
    engine: LoadedEngine
    queue: Room

    async def call(self, call: str, *arguments: Any, **options: Any) -> Any:
        """Make one of the engine's calls. Cancelling this withdraws what has not run yet."""
        return await asyncio.wrap_future(self.engine.submit(call, *arguments, **options))

    def can(self, call: str, reading: Reading | None) -> bool:
        """Whether it has this call, for this kind of data."""
        if call not in self.engine.calls:
            return False
        return reading is None or getattr(self.engine.processor, reading) is not None


class Site:
    """It has no models, and is not ready, until `open` is called."""

    def __init__(self, token: str, limits: Limits) -> None:
        self.token = token
        self.limits = limits
        self.started = int(time.time())
        self.metrics = Metrics()
        self.bodies = Room(
            _BODIES_AT_ONCE * limits.upload_bytes, "The server holds all the uploads that it can."
        )
        self._models: dict[str, Model] = {}

    def open(self, engines: Mapping[str, LoadedEngine]) -> None:
        """Begin to answer with these engines, which must be warm."""
        size, models = self.limits.queue, {}
        for name, engine in engines.items():
            queue = Room(size, f"The queue of '{name}' is full, at {size:,} requests.")
            self.metrics.watch(name, queue)
            models[name] = Model(name, engine, queue)
        self._models = models

    @property
    def is_ready(self) -> bool:
        """Whether the models are warm."""
        return bool(self._models)

    @property
    def models(self) -> Mapping[str, Model]:
        """By name. Refuses until they are warm."""
        if not self.is_ready:
            raise Refusal(503, "The server is still loading its models. Try again later.")
        return self._models

    def model(self, name: str | None, call: str = "run", reading: Reading | None = None) -> Model:
        """The model of that name or, with none, the only one that has this call."""
        able = [each.name for each in self.models.values() if each.can(call, reading)]
        if name in able or (name is None and len(able) == 1):
            return self.models[name or able[0]]
        if name is None and able:
            raise bad_field("model", f"is needed. Choose from {some(able)}.")
        tasks = some([f"{each.name} ({each.engine.task})" for each in self.models.values()])
        choice = f"Choose from {some(able)}." if able else f"The server has {tasks}."
        if name is not None and name not in self.models:
            raise Refusal(404, f"There is no model '{name[:200]}'. {choice}", "model")
        wanted = f"`{call}`, for {reading}s" if reading else f"`{call}`"
        raise Refusal(400, f"This route needs a model that has {wanted}. {choice}", "model")
