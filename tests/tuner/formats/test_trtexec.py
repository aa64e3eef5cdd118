import contextlib
import json
from pathlib import Path

import pytest

import routetune
from routetune.configs.errors import ConfigError
from routetune.formats import trtexec_cache
from routetune.formats.trtexec_flags import parse
from support import models
from support.cli import refusal, tune, tune_json

ROUTES = "--tuneBuildRoutes=fusion=[none|all] precision=[fp32|int8]"
CPU = "--backend=onnxruntime", "--device=cpu"


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_flags_become_settings():
    pairs = "--refPair=1 --loadInputs=x:c --loadRefOutputs=y:d --refPair=0 --loadInputs=x:a"
    rest = "--loadRefOutputs=y:b --accuracyThreshold=0.5 --tuningTimeOut=-1 --device=1"
    assert parse(
        ["--onnx=m.onnx", "--tuneBuildRoutes=-a=[on|off]", *f"{pairs} {rest}".split()]
    ).options == {
        "model": "m.onnx",
        "routes": "-a=[on|off]",
        "search": "fast",
        "metric": "l0",
        "threshold": "0.5",
        "inputs": ["x:a", "x:c"],
        "reference": ["y:b", "y:d"],
        "device": "cuda:1",
        "plugin": [],
    }


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--useDLACore=0"], "--useDLACore is not supported"),
        (["--fp16=1"], "with no value"),
        (["--saveengin=a"], "Did you mean '--saveEngine'"),
        (["--onnx"], "--onnx=VALUE"),
        (["--continue"], "only --tuningCacheFile"),
        (["--tuneBuildRouteFile=f"], "Give one of"),
        (["--loadRefOutputs=y:b"], "--accuracyThreshold"),
    ],
)
def test_refusals(flags, cause):
    with pytest.raises(ConfigError, match=cause):
        parse([ROUTES, *flags])


def test_a_command_line_runs_and_continues_from_its_cache(mlp):
    x = models.normal(4, 32)
    x.tofile("x.bin")
    models.run(models.mlp(), {"x": x})["y"].tofile("y.bin")
    flags = ["--onnx=mlp.onnx", ROUTES, "--loadInputs=x:x.bin", "--loadRefOutputs=y:y.bin", *CPU]
    assert tune_json("trtexec", *flags, "--accuracyThreshold=0.5", "--dryRun")["count"] == 3
    flags += ["--accuracyAlgorithm=lInf", "--accuracyThreshold=1e-4", "--tuningCacheFile=c.jsonl"]
    first = tune_json("trtexec", *flags, "--saveEngine=best.plan", "--saveAllEngines")
    header, *rows = lines("c.jsonl")
    assert (header["accuracy_parameter"]["epsilon"], header["files"]["onnx"]) == (1e-4, str(mlp))
    assert [(row["iter"], row["build_route"], bool(row["error_message"])) for row in rows] == [
        (0, "fusion=all precision=fp32", False),
        (1, "fusion=all precision=int8", True),
        (2, "fusion=none precision=fp32", False),
    ]
    assert (rows[1]["crash"], rows[1]["gpu_time"] > 0) == (False, True)
    assert len(list(Path().glob("best.plan*"))) == 4

    Path("best.plan").unlink()
    Path("elsewhere").mkdir()
    again = ("--continue", "--tuningCacheFile=../c.jsonl", "--workdir=../.tune")
    with contextlib.chdir("elsewhere"):
        assert tune_json("trtexec", *again) == first
    assert lines("c.jsonl")[1:] == rows
    assert Path("best.plan").exists()


def test_help_for_one_knob():
    assert [k["name"] for k in tune_json("trtexec", "--helpBuildRoute=fusion")["knobs"]] == [
        "fusion"
    ]
    assert "Did you mean 'fusion'" in refusal("trtexec", "--helpBuildRoute=fuson")


def test_imported_times_win_nothing_until_they_are_measured(sweep, mlp):
    header = {
        "tuning_expr": "micros=[500|1000|3000|7]",
        "default_build_route": "micros=1000",
        "files": {"onnx": str(mlp)},
        "argv": ["./trtexec", "--onnx=elsewhere.onnx", "--duration=9"],
    }
    rows = [
        {"build_route": f"micros={micros}", "gpu_time": time_ms, "crash": time_ms is None}
        for micros, time_ms in ((1000, 1.0), (500, 2.0), (3000, 0.001), (7, None))
    ]
    Path("c.jsonl").write_text(
        "\r\n".join(map(json.dumps, [header, *rows])) + '\r\n{"iter": 4, "bu'
    )
    assert "trtexec recorded 0.001 ms" in tune("import", "c.jsonl").stdout
    assert "has not finished" in refusal("export", "-o", "best.plan")
    result = routetune.resume()
    assert [trial.route.get("micros") for trial in result.trials] == [None, "3000", "500"]
    assert result.winner.route == {"micros": "500"}


@pytest.mark.parametrize("text", ["", "[]\n", "{\n{}\n", '{"tuning_expr": ""}\n{"iter": 0}\n'])
def test_a_file_that_is_no_cache(text):
    Path("c.jsonl").write_text(text)
    with pytest.raises(routetune.InputError, match="not a trtexec tuning cache"):
        trtexec_cache.read(Path("c.jsonl"))
