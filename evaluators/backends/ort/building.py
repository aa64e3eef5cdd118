"""Builds an ONNX Runtime engine: the model as ONNX Runtime saves it after optimising."""

import errno
import os
from collections.abc import Sequence
from pathlib import Path

from routetune.evaluators.backends.ort import finishing, sessions
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import files
from routetune.evaluators.model.specs import LARGEST_SINGLE_FILE_BYTES, WEIGHTS_PREFIX

_TEST_WRITE_BYTES = 1 << 16


def build(
    model: Path,
    device: str,
    level: str,
    libraries: Sequence[str],
    engine: Path,
    *,
    is_decoder: bool = False,
) -> None:
    """Write an engine that holds nothing particular to this processor."""
    if device == "cpu" and level == "all":
        level = "extended"  # The rest lays weights out for this processor, and is done on opening.
    optimise(model, device, level, libraries, engine, is_decoder=is_decoder)


def optimise(
    model: Path,
    device: str,
    level: str,
    libraries: Sequence[str],
    engine: Path,
    *,
    is_decoder: bool = False,
) -> None:
    """Write the model as optimised at this level, with a weights file beside it if it is large.

    Raises RouteFailure if ONNX Runtime refuses the model, and OSError if a write fails.
    """
    options = sessions.session_options({}, libraries)
    options.graph_optimization_level = sessions.LEVELS[level]
    options.optimized_model_filepath = str(engine)
    options.add_session_config_entry("session.disable_prepacking", "1")  # Opening does that.
    sources = [model, *model.parent.glob(f"{WEIGHTS_PREFIX}*")]
    if sum(path.stat().st_size for path in sources) > LARGEST_SINGLE_FILE_BYTES:
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, files.DRAFT_WEIGHTS)
    weights = engine.with_name(files.DRAFT_WEIGHTS)
    engine.unlink(missing_ok=True)
    try:
        session = sessions.load(model, device, options, {})
    except RouteFailure:
        _raise_if_a_write_failed(engine, weights)
        raise
    sessions.require_device(session, device)
    del session  # It holds a copy of the weights.
    if weights.exists():
        if weights.stat().st_size < files.draft_weights_bytes(engine):
            raise _write_error(weights) or _unexplained(weights)
        files.name_weights(engine)
    finishing.finish(engine, device, is_decoder=is_decoder)


def _raise_if_a_write_failed(engine: Path, weights: Path) -> None:
    """ONNX Runtime reports a failed write as a fault of the model, and without its cause."""
    # It saves last of all, so once it has begun, the model is not to blame.
    begun = [path for path in (weights, engine) if path.is_file() and path.stat().st_size]
    for path in (*begun, engine):
        if error := _write_error(path):
            raise error from None
    engine.unlink()
    if begun:
        raise _unexplained(begun[-1]) from None


def _write_error(path: Path) -> OSError | None:
    """Go on writing where ONNX Runtime stopped, to learn the system's own reason."""
    try:
        with path.open("ab") as file:
            file.write(bytes(_TEST_WRITE_BYTES))
    except OSError as error:
        return OSError(error.errno, error.strerror, str(path))
    return None


def _unexplained(path: Path) -> OSError:
    return OSError(errno.EIO, os.strerror(errno.EIO), str(path))
