"""A stand-in for TensorRT 10 and 11 that has only the names of their real bindings."""

import json
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import NonCallableMagicMock

RELEASES = json.loads((Path(__file__).parent.parent / "data/tensorrt-names.json").read_text())
NEWEST = list(RELEASES)[-1]
_PROTOCOLS = {"INetworkDefinition": ("__iter__",)}


def names(release, kind):
    return RELEASES[release]["classes"][kind].split()


def module(release):
    """The module. Its `made` has the one object of each class that a build is handed."""
    made = {
        kind: NonCallableMagicMock(spec_set=[*names(release, kind), *_PROTOCOLS.get(kind, ())])
        for kind in RELEASES[release]["classes"]
    }
    builder = made["Builder"]
    builder.create_network.return_value = made["INetworkDefinition"]
    builder.create_builder_config.return_value = made["IBuilderConfig"]
    builder.create_optimization_profile.return_value = made["IOptimizationProfile"]
    builder.build_serialized_network.return_value = b"plan"
    made["INetworkDefinition"].num_inputs = 1
    tensor = SimpleNamespace(name="x", shape=(-1, 4), dtype="float", is_shape_tensor=False)
    made["INetworkDefinition"].get_input.return_value = tensor
    made["OnnxParser"].num_errors = 0
    config = made["IBuilderConfig"]
    config.DLA_core, config.num_optimization_profiles = -1, 1
    config.get_memory_pool_limit.return_value = config.get_tactic_sources.return_value = 0
    if hasattr(config, "int8_calibrator"):
        config.int8_calibrator = None
    config.create_timing_cache.return_value = made["ITimingCache"]
    # A cache that is refused is not attached.
    config.get_timing_cache.side_effect = lambda: (
        made["ITimingCache"] if config.set_timing_cache.return_value else None
    )
    made["ITimingCache"].serialize.side_effect = lambda: memoryview(b"later")
    return SimpleNamespace(
        __version__=release,
        made=made,
        ILogger=type("ILogger", (), {"Severity": None}),
        Builder=lambda logger: builder,
        init_libnvinfer_plugins=lambda logger, namespace: True,
        OnnxParser=lambda network, logger: made["OnnxParser"],
        IBuilderConfig=config,
        INetworkDefinition=made["INetworkDefinition"],
        **{name: IntEnum(name, members) for name, members in RELEASES[release]["enums"].items()},
    )
