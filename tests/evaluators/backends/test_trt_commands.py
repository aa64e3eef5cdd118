import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onnx.parser
import pytest

from routetune.configs.settings import make_settings
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.backends.probing import has_driver
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.model.specs import ModelInfo, Profile, TensorSpec
from routetune.formats.trtexec_flags import parse
from support import models

FULL, RTX = TensorRT("tensorrt", "cuda:0"), TensorRT("tensorrt-rtx", "cuda:0")
PROFILE = Profile({"x": (1, 4)}, {"x": (2, 4)}, {"x": (8, 4)})
INPUTS = (TensorSpec("x", "float32", ("n", 4)),)
MODEL = ModelInfo(INPUTS, (), (PROFILE,), None, (), (), 0, 17, None, (), {}, (), "", ())


def test_the_trtexec_line_reads_back_as_the_same_build():
    options = {"opt_level": "5", "tiling": "full", "workspace": "256", "tf32": "off"}
    options |= {"version_compatible": "without_runtime", "hardware_compatible": "ampere"}
    model = replace(MODEL, plugins=("/lib/my plugin.so",))
    (line,) = FULL.build_commands(model, {**options, "-a": "on", "-b": "2"}, Path("my best.onnx"))
    settings = make_settings(None, parse(shlex.split(line)[1:]).options)
    assert (settings.fixed, settings.routes) == (options, "-a=on -b=2")
    assert (settings.model.name, settings.plugins) == ("my best.onnx", model.plugins)
    assert Profile(settings.min_shapes, settings.opt_shapes, settings.max_shapes) == PROFILE


def test_onnxruntime_has_nothing_to_rebuild():
    assert OnnxRuntime("cpu").build_commands(MODEL, {}, Path("best.onnx")) == []


def test_the_polygraphy_line_builds_the_very_plan():
    pytest.importorskip("tensorrt_rtx")
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n,4] x) => (float[n,4] y) {y = Neg(x)}'
    path = models.save(onnx.parser.parse_model(text), Path("best.onnx").absolute())
    options = {"workspace": "256", "aux_streams": "0"}
    RTX.build(path, options, [PROFILE], Path("ours"))
    (line,) = RTX.build_commands(MODEL, options, path)
    if not has_driver():
        line = line.removesuffix(" --use-gpu")
    variable, _, *arguments = shlex.split(line)
    program = "import sys; from polygraphy.tools import main; sys.exit(main())"
    environment = os.environ | dict([variable.split("=")])
    subprocess.run([sys.executable, "-c", program, *arguments], env=environment, check=True)
    assert Path("best.plan").read_bytes() == Path("ours").read_bytes()
