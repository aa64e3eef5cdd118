"""The job that finds what Triton will see of an ONNX engine. It imports its runtime as it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ReadDimensions:
    """Returns the dimensions of each input and output, with None for an open one.

    A session infers sizes that its file leaves open. It gives an unknown rank as a scalar's.
    """

    engine: Path
    device: str
    options: Mapping[str, str]
    plugins: Sequence[str]
    doing = "opening the engine"

    def run(self) -> dict[str, tuple[int | None, ...]]:
        from routetune.evaluators.backends.ort import sessions

        settings = sessions.session_options(self.options, self.plugins)
        cuda_options = sessions.provider_options(self.options)
        session = sessions.load(self.engine, self.device, settings, cuda_options)
        inputs = (*session.get_inputs(), *session.get_overridable_initializers())
        return {
            tensor.name: tuple(dim if isinstance(dim, int) else None for dim in tensor.shape)
            for tensor in (*inputs, *session.get_outputs())
        }
