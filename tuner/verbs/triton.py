"""Writes a sweep's winner as a model repository for Triton Inference Server."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from routetune.configs.errors import ConfigError
from routetune.evaluators.model.specs import TensorSpec
from routetune.routes.route import Route
from routetune.search.rig import workload_of
from routetune.search.setup import Setup
from routetune.storage.engines import replacing
from routetune.storage.folder import WorkFolder
from routetune.storage.records import Sweep, Trial
from routetune.verbs.reopening import recorded_setup

_MARK = "# Written by routetune."


class _Word(str):
    """A member of an enumeration, which has no quotes."""


def write(winner: Trial, record: Sweep, folder: WorkFolder, repository: Path) -> None:
    setup = recorded_setup(record)
    home = repository / model_name(setup)
    config_path, is_onnx = home / "config.pbtxt", setup.backend.name == "onnxruntime"
    is_ours = config_path.is_file() and config_path.read_bytes().startswith(_MARK.encode())
    if (repository.exists() and not repository.is_dir()) or (home.exists() and not is_ours):
        raise ConfigError(
            f"{home} is in the way, and routetune did not write it. Choose another -o."
        )
    folder.engines.intact_files(str(winner.engine_sha256))
    workload = workload_of(setup, folder, record)
    seen = {name: v.shape for name, v in workload.reference(workload.timed_index()).items()}
    with replacing(config_path) as draft:
        draft.write_text("\n".join([_MARK, *_lines(config(setup, winner.route, seen)), ""]))
    name = "model.onnx" if is_onnx else "model.plan"
    folder.engines.export(str(winner.engine_sha256), home / "1" / name)


def model_name(setup: Setup) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", setup.model.stem).strip("_-") or "model"


def caveats(setup: Setup, route: Route) -> list[str]:
    found = []
    if setup.backend.name == "tensorrt-rtx":
        found.append("Triton's stock TensorRT back end cannot load a TensorRT-RTX plan.")
    if (
        setup.backend.name == "onnxruntime"
        and setup.backend.device != "cpu"
        and "cuda_graph" not in route
    ):
        found.append("Triton replays CUDA graphs only for TensorRT plans, so this may be slower.")
    if setup.info.plugins:
        found.append("Have Triton load the same plugins.")
    return found


def config(setup: Setup, route: Route, seen: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """`seen` has the outputs' shapes at the timed sample."""
    info, catalog, on_gpu = setup.info, setup.catalog, setup.backend.device != "cpu"
    profile, is_onnx = info.profile, setup.backend.name == "onnxruntime"
    is_fixed = "static_shapes" in route or (
        not is_onnx and profile.is_one_point and not profile.values
    )
    batches = (
        1 in profile.batches
        and len(profile.batched) == len(info.inputs)
        and all(spec.dims and not isinstance(spec.dims[0], int) for spec in info.outputs)
        and all(seen[s.name][:1] == next(iter(profile.opt.values()))[:1] for s in info.outputs)
    )
    timed = int(route.get("batch", next(iter(profile.opt.values()))[0])) if batches else 0
    # A latency bound was shown to hold only up to the winner's own batch.
    largest = (
        timed if setup.settings.objective == "throughput" or not batches else profile.batches[-1]
    )

    def tensor(spec: TensorSpec, dims: list[int]) -> dict[str, Any]:
        kind = spec.dtype.upper().replace("FLOAT", "FP")
        described: dict[str, Any] = {
            "name": spec.name,
            "data_type": _Word(f"TYPE_{kind}"),
            "dims": dims[batches:],
        }
        if not described["dims"]:  # Triton has no scalars.
            described |= {"dims": [1], "reshape": {}}
        return described | ({"is_shape_tensor": True} if spec.decides_shape and not is_onnx else {})

    def input_dims(name: str) -> list[int]:
        return [
            a if a == b else -1 for a, b in zip(profile.min[name], profile.max[name], strict=True)
        ]

    def output_dims(spec: TensorSpec) -> list[int]:
        declared = spec.dims if spec.dims and len(spec.dims) == len(seen[spec.name]) else None
        pairs = zip(declared or [None] * len(seen[spec.name]), seen[spec.name], strict=True)
        return [size if is_fixed or isinstance(dim, int) else -1 for dim, size in pairs]

    group = {
        "count": int(catalog.value(route, "streams")),
        "kind": _Word("KIND_GPU" if on_gpu else "KIND_CPU"),
    }
    if not is_onnx and len(info.profiles) > 1:
        group["profile"] = list(map(str, range(len(info.profiles))))
    made = {
        "name": model_name(setup),
        "platform": "onnxruntime_onnx" if is_onnx else "tensorrt_plan",
        "max_batch_size": largest,
        "input": [tensor(spec, input_dims(spec.name)) for spec in info.inputs],
        "output": [tensor(spec, output_dims(spec)) for spec in info.outputs],
        "instance_group": group,
        "optimization": _optimization(setup, route),
    }
    if largest > 1:
        made["dynamic_batching"] = {"preferred_batch_size": timed}
    if "threads" in route:
        made["parameters"] = {
            "key": "intra_op_thread_count",
            "value": {"string_value": route["threads"]},
        }
    return made


def _optimization(setup: Setup, route: Route) -> dict[str, Any]:
    made: dict[str, Any] = {}
    if setup.backend.device != "cpu":
        made["cuda"] = {"graphs": "cuda_graph" not in route}
    if setup.backend.name == "onnxruntime":
        made["graph"] = {"level": 2}  # Off: the engine is optimised already.
        changed = {"tf32": ("use_tf32", "0"), "prefer_nhwc": ("prefer_nhwc", "1")}
        if pairs := [{"key": k, "value": v} for knob, (k, v) in changed.items() if knob in route]:
            accelerator = {"name": "cuda", "parameters": pairs}
            made["execution_accelerators"] = {"gpu_execution_accelerator": accelerator}
    return made


def _lines(message: Mapping[str, Any]) -> Iterator[str]:
    """Protobuf's text format."""
    for key, value in message.items():
        entries = value if isinstance(value, list) else [value]
        if entries and not isinstance(entries[0], dict):
            written = ", ".join(map(_scalar, entries))
            yield f"{key}: [{written}]" if isinstance(value, list) else f"{key}: {written}"
            continue
        for entry in entries:
            yield from (f"{key} {{", *(f"  {line}" for line in _lines(entry)), "}")


def _scalar(value: object) -> str:
    if isinstance(value, _Word) or not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else str(value)
    plain = set(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in value.encode()) + '"'
