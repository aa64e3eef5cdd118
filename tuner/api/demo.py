"""A first sweep, of a model that needs no download."""

from pathlib import Path
from typing import Any

import numpy as np

from routetune.api.result import SweepResult
from routetune.api.sweep import sweep
from routetune.configs.atomic import replacing
from routetune.configs.values import PathLike
from routetune.evaluators.model.demo import IMAGE, write_demo_model
from routetune.search.listening import Listener

_SAMPLES = 8


def demo(workdir: PathLike, on_progress: Listener, **options: Any) -> SweepResult:
    """Write a small ResNet-18 and samples for it into the work folder, and sweep it."""
    folder = Path(workdir).expanduser()
    model, inputs = folder / "demo-resnet18.onnx", folder / "demo-inputs"
    with replacing(model) as draft:
        write_demo_model(draft)
    # Its seeded weights are scaled for normal values. Images of noise alone all get one answer,
    # which no score could judge by, so each has a colour of its own.
    random = np.random.default_rng(0)
    for number in range(_SAMPLES):
        with replacing(inputs / f"{number}.npy") as draft, draft.open("wb") as file:
            colours = random.standard_normal((*IMAGE[:2], 1, 1), np.float32)
            np.save(file, colours + random.standard_normal(IMAGE, np.float32) / 5)
    return sweep(model, workdir=workdir, on_progress=on_progress, inputs=inputs, **options)
