"""The job that finds what Triton will see of an ONNX engine. It imports its runtime as it runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from routetune.workers.executor import job


@job("opening the engine")
def read_dimensions(
    engine: Path, device: str, options: Mapping[str, str], plugins: Sequence[str]
) -> dict[str, tuple[int | None, ...]]:
    """Return the dimensions of each input and output, with None for an open one.

    A session infers sizes that its file leaves open. It gives an unknown rank as a scalar's.
    """
    from routetune.evaluators.backends.ort import sessions

    settings = sessions.session_options(options, plugins)
    cuda_options = sessions.provider_options(options)
    session = sessions.load(engine, device, settings, cuda_options)
    inputs = (*session.get_inputs(), *session.get_overridable_initializers())
    return {
        tensor.name: tuple(dim if isinstance(dim, int) else None for dim in tensor.shape)
        for tensor in (*inputs, *session.get_outputs())
    }
