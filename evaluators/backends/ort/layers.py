"""Times each node of an ONNX Runtime engine, and traces it to the model's own nodes."""

import json
import re
import statistics
from collections import defaultdict
from pathlib import Path

import onnx_ir as ir

from routetune.evaluators.backends.base import Options
from routetune.evaluators.backends.ort import building, resident, sessions
from routetune.evaluators.backends.results import Layer
from routetune.evaluators.model.tensors import Tensors

_PROFILED_CALLS = 11
# What ONNX Runtime adds to the name of the node that a fused one replaces.
_FUSION_SUFFIX = re.compile(r"(/\w+Fusion/?|_nchwc)+$")


def measure(
    model: Path,
    engine: Path,
    device: str,
    options: Options,
    plugins: tuple[str, ...],
    inputs: Tensors,
) -> list[Layer]:
    """Return the median time of each node that runs when the engine is opened with `options`."""
    if options.get("layout") == "on":  # The nodes that this makes must be in a file to be traced.
        laid_out = engine.with_name("laid-out")
        building.optimise(engine, device, "all", plugins, laid_out)
        engine = laid_out
    settings = sessions.session_options({**options, "layout": "off"}, plugins)
    settings.enable_profiling = True
    settings.profile_file_prefix = str(engine.with_name("profile"))
    session = sessions.create(engine, device, settings, sessions.provider_options(options))
    if form := resident.static_cache_of(session):
        inputs = form.inputs(inputs)
    with sessions.failures("run it"):
        for _ in range(_PROFILED_CALLS):
            session.run(None, inputs)
    times = defaultdict(list)
    for event in json.loads(Path(session.end_profiling()).read_text(), strict=False):
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            times[event["name"].removesuffix("_kernel_time")].append(event["dur"] / 1000)
    origins = _origins(ir.load(model, "protobuf").graph, ir.load(engine, "protobuf").graph)
    return [Layer(name, statistics.median(ms), origins.get(name, ())) for name, ms in times.items()]


def _origins(source: ir.Graph, optimised: ir.Graph) -> dict[str, tuple[str, ...]]:
    """Map each optimised node to the source's nodes that it computes.

    A fused node is named after a node or value that it replaced, or keeps such a value. From there
    it is taken to cover all that lies upstream and belongs to no earlier node.
    """
    by_name = {name: node for node in source for name in _names(node)}
    claimed: set[ir.Node] = set()
    origins = {}
    for node in optimised:
        names = [*_names(node), _FUSION_SUFFIX.sub("", str(node.name))]
        waiting = [by_name[name] for name in names if name in by_name]
        covered = []
        while waiting:
            found = waiting.pop()
            if found not in claimed and found.op_type != "Constant":
                claimed.add(found)
                covered.append(found.name or found.op_type)
                waiting += found.predecessors()
        origins[str(node.name)] = tuple(reversed(covered))
    return origins


def _names(node: ir.Node) -> list[str]:
    return [name for name in (node.name, *(value.name for value in node.outputs)) if name]
