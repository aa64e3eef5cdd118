"""Sweeps ONNX's own node cases, and holds each export against the case's expected outputs."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import routetune
from routetune.evaluators.model.reference import Reference


@cache
def cases():
    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(None), key=lambda case: case.name)


def _write(folder, role, values):
    for index, value in enumerate(values):
        if isinstance(value, np.ndarray | np.generic):
            value = onnx.numpy_helper.from_array(np.asarray(value))
        if isinstance(value, onnx.TensorProto):
            onnx.save_tensor(value, folder / f"{role}_{index}.pb")


def outcome(case, folder, routes="fusion=basic"):
    """Return how it ended, and why. An export that misses the expected outputs raises."""
    (data := folder / "data/test_data_set_0").mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    inputs, expected = case.data_sets[0]
    _write(data, "input", inputs)
    _write(data, "output", expected)
    given = {"inputs": data.parent, "reference": data.parent} if inputs else {}
    where = {"workdir": folder / "work"}
    try:
        result = routetune.sweep(
            folder / "model.onnx", routes, device="cpu", jobs=1, **given, **where
        )
    except routetune.InputError as error:
        return "refused", str(error)
    if result.winner is None:
        return "none eligible", result.trials[0].reason
    names = [value.name for value in case.model.graph.input]
    feed = dict(zip(names, map(_array, inputs), strict=True))
    outputs = Reference(routetune.export(output=folder / "best.onnx", **where)).run(feed)
    for actual, wanted in zip(outputs.values(), map(_array, expected), strict=True):
        if wanted.dtype.kind == "f":
            scale = np.linalg.norm(wanted[np.isfinite(wanted)].astype(float))
            np.testing.assert_allclose(actual, wanted, 0, 0.01 * scale, strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)
    return "winner", str(result.winner.route)


def _array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
