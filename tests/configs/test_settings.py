import shlex
from pathlib import Path

import pytest

from routetune.cli.running import sweep
from routetune.configs import encoding
from routetune.configs.errors import ConfigError
from routetune.configs.files import presets
from routetune.configs.flags import command_line
from routetune.configs.settings import Settings, make_settings
from routetune.routes.expression import parse
from support.knobs import CATALOG

TOML = '# nightly\nroutes = "fusion × precision"\n\nbudget = "1h30m"\nthreshold = 0.02\n'


@pytest.mark.parametrize(
    ("option", "written", "field", "value"),
    [
        ("budget", "1h 30m", "budget_s", 5400),
        ("budget", 90, "budget_s", 90),
        ("max_latency", "500us", "max_latency_ms", 0.5),
        ("max_latency", "500\N{MICRO SIGN}s", "max_latency_ms", 0.5),
        ("threshold", "y = 0.02", "threshold", {"y": 0.02}),
        ("score", "Recall@10", "score", "recall@10"),
        ("score", "out:0 = Accuracy", "score", "out:0=accuracy"),
        ("score", "mAP", "score", "map"),
        ("max_memory", "2GiB", "max_memory_bytes", 2 << 30),
        ("max_memory", "2GB", "max_memory_bytes", 2 * 10**9),
        ("metric", "LINF", "metric", {"": "lInf"}),
        ("threshold", ["0.1", "a=b:0=0.2"], "threshold", {"": 0.1, "a=b:0": 0.2}),
        (
            "dim",
            ["batch=1, 8, 32 seq=128", "a + b=0"],
            "dims",
            {"batch": (1, 8, 32), "seq": (128,), "a + b": (0,)},
        ),
        ("device", "CUDA", "device", "cuda:0"),
        ("shapes", "input:0:1x3, b:scalar", "shapes", {"input:0": (1, 3), "b": ()}),
        ("shapes", "'a,b':2×2", "shapes", {"a,b": (2, 2)}),
        ("shapes", {"x": [8, 128]}, "shapes", {"x": (8, 128)}),
    ],
)
def test_values(option, written, field, value):
    assert getattr(make_settings(None, {option: written}), field) == value


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budget": "soon"}, "--budget cannot be 'soon'"),
        ({"budget": "0s"}, "above zero"),
        ({"threshold": "nan"}, "above zero"),
        ({"threshold": "inf"}, "above zero"),
        ({"jobs": 0}, "1 or more"),
        ({"jobs": True}, "whole number"),
        ({"search": "fats"}, "Did you mean 'fast'"),
        ({"shapes": "x:1x?"}, "not a shape"),
        ({"shapes": "x:1,x:2"}, "given twice"),
        ({"dim": "batch=8,1,4"}, "min <= opt <= max"),
        ({"dim": "batch"}, "name=size"),
        ({"profile": [{"wieght": 2}]}, "Did you mean 'weight'"),
        ({"mismatch_rate": 1}, "under 1"),
        ({"treshold": 1}, "Did you mean 'threshold'"),
        ({"reference": "out.npz"}, "Add --inputs"),
        ({"backend": "tensorrt", "device": "cpu"}, "needs a GPU"),
        ({"score": "acuracy"}, "Did you mean 'accuracy'"),
        ({"score": "recall@K"}, "as in recall@10"),
        ({"max_drop": "1%"}, "--max-drop is for a score"),
        ({"score": "wer", "max_drop": 1}, "write 1% if it is a percentage"),
        ({"score": "wer", "max_drop": "0.5"}, "or 50% if it is a share"),
        ({"score": "wer", "max_drop": "1%", "min_score": 0.2}, "Keep one"),
        ({"score": "wer", "labels": "said.txt"}, "Add --inputs"),
        ({"routes": "a", "routes_file": "b"}, "Keep one"),
    ],
)
def test_bad_values(options, cause):
    with pytest.raises(ConfigError, match=cause):
        make_settings(None, options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(encoding, line_end):
    for name, text in (("sweep.toml", TOML), ("routes.txt", "# all\nfusion ×\t# of\n\nprecision")):
        Path(name).write_bytes(text.replace("\n", line_end).encode(encoding))
    expected = Settings(routes="fusion × precision", budget_s=5400, threshold={"": 0.02})
    assert make_settings("sweep.toml", {}) == expected
    assert make_settings(None, {"routes_file": "routes.txt"}).routes == expected.routes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("routes = “fusion”", "curly quotes"),
        ("bugdet = '1m'", "Did you mean 'budget'"),
        ("max-trials = 1\nmax_trials = 2", "twice"),
        ("routes = 3", "'routes' in sweep.toml cannot be '3'"),
    ],
)
def test_bad_files(text, cause):
    Path("sweep.toml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        make_settings("sweep.toml", {})


def test_flags_override_a_file_whose_paths_are_relative_to_it(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/sweep.toml").write_text(TOML + 'Model = "m.onnx"')
    settings = make_settings("sub/sweep.toml", {"threshold": "0.5", "budget": None})
    assert (settings.threshold, settings.budget_s) == ({"": 0.5}, 5400)
    assert settings.model == tmp_path / "sub/m.onnx"


@pytest.mark.parametrize("name", presets())
def test_presets_are_valid(name):
    settings = make_settings(name, {})
    assert settings != Settings()
    assert parse(settings.routes or "precision", CATALOG).count > 1


def test_the_command_to_repeat_a_sweep_gives_the_same_settings():
    options = {
        "model": "my model; rm.onnx",
        "routes": "-a=[on|off] × precision",
        "profile": [{"name": "a b", "dim": "n=1,2,3", "max_shapes": "y:4", "weight": 2}],
        "shapes": "'a,b':2x2,c:0:scalar",
        "inputs": ["x:a.bin", "data:load"],
        "threshold": ["0.1", "y=0.2"],
        "max_memory": "2GiB",
        "max_latency": "5ms",
        "keep_engines": True,
    }
    settings = make_settings(None, options)
    given = sweep.make_context("sweep", shlex.split(command_line(settings))[2:]).params
    named = {key: value for key, value in given.items() if value and key != "workdir"}
    assert make_settings(None, named) == settings


def test_settings_survive_the_ledger():
    settings = make_settings(
        None,
        {"model": "m.onnx", "shapes": "x:2x3,y:scalar", "budget": "1m"}
        | {
            "inputs": ["x:a.bin", "data:load"],
            "profile": "n=1,2,3 y:4 weight=2",
            "dim": "m=3",
            "plugin": "a.so",
        },
    )
    assert encoding.decode(encoding.encode(settings), Settings) == settings


@pytest.mark.parametrize(("written", "share"), [("1%", 0.01), ("0.5 %", 0.005), (0.02, 0.02)])
def test_a_drop_is_a_percentage_or_a_small_share(written, share):
    assert make_settings(None, {"score": "accuracy", "max_drop": written}).max_drop == share


def test_a_bound_on_the_command_line_replaces_the_other_kind_in_a_file():
    Path("sweep.toml").write_text('score = "cosine"\nmax_drop = "2%"')
    settings = make_settings("sweep.toml", {"min_score": "99%"})
    assert (settings.max_drop, settings.min_score) == (None, 0.99)
