"""A stand-in for TensorRT 10 and 11 that has only the names of their real bindings."""

import json
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import NonCallableMock

RELEASES = json.loads((Path(__file__).parent.parent / "data/tensorrt-names.json").read_text())
NEWEST = list(RELEASES)[-1]


def names(release, kind):
    return RELEASES[release]["classes"][kind].split()


def module(release):
    """The module. Its `made` has the one object of each class that a build is handed."""
    made = {
        kind: NonCallableMock(spec_set=names(release, kind))
        for kind in RELEASES[release]["classes"]
    }
    builder = made["Builder"]
    builder.create_network.return_value = made["INetworkDefinition"]
    builder.create_builder_config.return_value = made["IBuilderConfig"]
    builder.create_optimization_profile.return_value = made["IOptimizationProfile"]
    builder.build_serialized_network.return_value = b"plan"
    made["INetworkDefinition"].num_inputs = 1
    tensor = SimpleNamespace(name="x", shape=(-1, 4), is_shape_tensor=False)
    made["INetworkDefinition"].get_input.return_value = tensor
    made["IBuilderConfig"].create_timing_cache.return_value = made["ITimingCache"]
    made["IBuilderConfig"].get_timing_cache.return_value = made["ITimingCache"]
    made["ITimingCache"].serialize.return_value = b"later"
    return SimpleNamespace(
        __version__=release,
        made=made,
        ILogger=type("ILogger", (), {"Severity": None}),
        Builder=lambda logger: builder,
        OnnxParser=lambda network, logger: made["OnnxParser"],
        IBuilderConfig=made["IBuilderConfig"],
        **{name: IntEnum(name, members) for name, members in RELEASES[release]["enums"].items()},
    )
