"""Asks real releases of ONNX Runtime what they load on a CPU.

pip install --no-deps --target ort/1.22 onnxruntime==1.22.0     # and so on, for each release
python benchmarks/onnxruntime_releases.py ort/*                 # writes releases.toml anew
python benchmarks/onnxruntime_releases.py ort/* --check *.onnx  # holds exports to their word
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import onnx

from routetune.evaluators.backends.ort import portability, releases

# These run under another release, which has only NumPy beside it.
LOADS = """
import json, sys, onnxruntime as ort
def loads(path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        return bool(ort.InferenceSession(path, options, providers=["CPUExecutionProvider"]))
    except Exception:
        return False
print(json.dumps([ort.__version__, list(filter(loads, sys.argv[1:]))]))
"""
OPERATORS = """
import json
from onnxruntime.capi import onnxruntime_pybind11_state as state
found, kernels = [], {}
for each in state.get_all_opkernel_def():
    kernels.setdefault((each.domain, each.op_name), []).append(each)
for schema in state.get_all_operator_schema():
    for kernel in kernels.get((schema.domain, schema.name), ()):
        if kernel.version_range[0] <= schema.since_version <= kernel.version_range[1]:
            types = [(name, t[7:-1]) for name, ts in kernel.type_constraints.items() for t in ts]
            found.append([schema.domain, schema.name, schema.since_version, [
                *(f"{name} {kind}" for name, kind in types if kind.isalnum()),
                *(f"attribute {name}" for name in schema.attributes),
                *(f"input {n}" for n in range(len(schema.inputs))),
                *(f"output {n}" for n in range(len(schema.outputs))),
            ]])
print(json.dumps(found))
"""


def ask(folder: Path, program: str, *arguments: object):
    environment = os.environ | {"PYTHONPATH": str(folder)}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return json.loads(
        subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    )


def loaded(folder: Path, models: list[Path]) -> tuple[releases.Release, list[Path]]:
    version, paths = ask(folder, LOADS, *models)
    return releases.parse(version), list(map(Path, paths))


def probes(folder: Path) -> dict[Path, str]:
    """A tiny model for each feature that no schema shows."""

    def model(body="y = Identity(x)", ir=8, opsets='"": 13'):
        header = f"<ir_version: {ir}, opset_import: [{opsets}]>"
        return onnx.parser.parse_model(f"{header} g (float[1,32] x) => (float[1,32] y) {{{body}}}")

    def product(bits):
        made = model(
            f"y = com.microsoft.MatMulNBits<K=32, N=32, bits={bits}, block_size=32>(x, w, s)",
            opsets='"": 13, "com.microsoft": 1',
        )
        made.graph.initializer.extend(
            [
                onnx.helper.make_tensor(
                    "w", onnx.TensorProto.UINT8, [32, 1, 4 * bits], [1] * 128 * bits
                ),
                onnx.helper.make_tensor("s", onnx.TensorProto.FLOAT, [32], [1] * 32),
            ]
        )
        return made

    models = {f"IR {n}": model(ir=n) for n in range(4, 20)}
    models |= {f"opset ai.onnx {n}": model(opsets=f'"": {n}') for n in range(7, 40)}
    models |= {
        f"opset ai.onnx.ml {n}": model(opsets=f'"": 13, "ai.onnx.ml": {n}') for n in range(1, 10)
    }
    models |= {f"com.microsoft.MatMulNBits-1: bits {n}": product(n) for n in (2, 4, 8)}
    paths = {folder / f"{number}.onnx": feature for number, feature in enumerate(models)}
    for path, feature in paths.items():
        onnx.save(models[feature], path)
    return paths


def survey(folders: list[Path]) -> None:
    has = {}
    with tempfile.TemporaryDirectory() as scratch:
        features = probes(Path(scratch))
        for folder in folders:
            release, paths = loaded(folder, list(features))
            has[release] = {features[path] for path in paths}
            for domain, name, since, details in ask(folder, OPERATORS):
                operator = releases.operator_name(domain, name, since)
                has[release] |= {operator, *(f"{operator}: {each}" for each in details)}
    for found in has.values():  # A kernel that does not name a type parameter takes any type there.
        named = {each.rpartition(" ")[0] for each in found}
        for feature in filter(re.compile(r".*: [A-Z]").match, has[max(has)]):
            if feature.partition(": ")[0] in found and feature.rpartition(" ")[0] not in named:
                found.add(feature)
    first = {}
    unbroken = has[max(has)]
    for release in sorted(has, reverse=True):
        unbroken &= has[release]
        first |= dict.fromkeys(unbroken, release)
    new = defaultdict(list)
    for feature, release in sorted(first.items()):
        operator, is_detail, _ = feature.partition(": ")
        opset = f"opset {operator.rpartition('.')[0]} {operator.rpartition('-')[2]}"
        implied = first[operator] if is_detail else first.get(opset, min(has))
        if release > implied or not releases.is_usual(feature):
            new[release].append(feature)
    lines = [
        "# What each release added on the CPU. benchmarks/onnxruntime_releases.py writes this."
    ]
    for release in sorted(has):
        lines += [
            f'"{releases.show(release)}" = [',
            *(f'  "{each}",' for each in new[release]),
            "]",
        ]
    Path(releases.__file__).with_suffix(".toml").write_text("\n".join(lines) + "\n")


def check(folders: list[Path], engines: list[Path]) -> bool:
    found = dict(loaded(folder, engines) for folder in folders)
    is_true = True
    for engine in engines:
        stated = releases.parse(portability.oldest_release(engine))
        failing = [release for release, paths in found.items() if engine not in paths]
        oldest = min(
            (each for each in found if all(each > other for other in failing)), default=None
        )
        shown = releases.show(oldest) if oldest else "none of these"
        print(f"{engine}: states {releases.show(stated)}, loads from {shown}")
        is_true &= all(each < stated for each in failing)
    return is_true


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path, help="Each holds one release.")
    parser.add_argument("--check", nargs="+", type=Path, metavar="ENGINE")
    given = parser.parse_args()
    sys.exit(not check(given.folders, given.check) if given.check else survey(given.folders))
