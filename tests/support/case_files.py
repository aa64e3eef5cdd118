"""The cases as files, each with the samples and options that it needs."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from support import cases, models

DISCRETE = {"x": np.float32([[1, 1.0001, 1.0002, 0.5001, 0.2, 0]]), "id": np.array([2**53])}
BOXES = np.float32([[[3 * i, 0, 3 * i + 1, 1] for i in range(4)]])
SAMPLES = {
    "layernorm_overflow": models.layernorm_overflow()[1],
    "discrete_outputs": DISCRETE,
    "nms": {"boxes": BOXES, "scores": np.float32([[[0.9, 0.25001, 0.1, 0.2]]])},
}
OPTIONS = {
    "dynamic_image": {"dim": ["batch=1,2,4", "height=8,8,16", "width=9"]},
    "shape_tensor": {"min_shapes": "end:1", "shapes": "end:32", "max_shapes": "end:64"},
    "kv_cache": {"dim": "batch=1 seq=1 past_len=0,31,63"},
    "decoder": {"prompt_tokens": 12, "new_tokens": 8},
}


def written(name):
    """The case's file, and the options that it needs."""
    model = (
        models.layernorm_overflow()[0] if name == "layernorm_overflow" else getattr(cases, name)()
    )
    if name in SAMPLES:
        np.savez("in.npz", **SAMPLES[name])
    options = OPTIONS.get(name, {"inputs": "in.npz"} if name in SAMPLES else {})
    return models.save(model, Path(f"{name}.onnx").absolute()), options


def prepared(name, **more):
    path, options = written(name)
    return path, models.workload(path, **options | more)


def in_fp16(path, made):
    model = ir.to_proto(transform(path, Recipe(precision="fp16"), made))
    onnx.checker.check_model(model, full_check=True)
    return model


def gated_inputs(made):
    return [made.inputs(index) for index, _ in made.gated()]
