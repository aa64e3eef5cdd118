"""ONNX Runtime's telemetry, in processes that have a scratch home and no network."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import models

SECRET = 987654321
OFFLINE = ["unshare", "--user", "--net"]
PLAIN = "from onnxruntime import InferenceSession as S; run = lambda x: S('m.onnx').run(None, x)"
REFERENCE = (
    "from routetune.evaluators.model.reference import Reference; run = Reference('m.onnx').run"
)
ENGINE = (
    "from routetune.evaluators.backends import candidates; "
    "run = candidates('onnxruntime', 'cpu')[0].open('m.onnx', {}, None).infer"
)
BAD_CALL = f"""
import numpy
try:
    run({{"i": numpy.array([{SECRET}])}})
except Exception as error:
    assert "{SECRET}" in str(error)
"""


@pytest.fixture
def left_by(tmp_path):
    """Runs a program whose call fails on a secret value, and returns the files that it left."""
    if sys.platform != "linux" or subprocess.run([*OFFLINE, "true"], check=False).returncode:
        pytest.skip("telemetry is let run only in a network namespace, which cannot be made here")
    model = models.build("(int64[1] i) => (float[1] y)", "y = Gather(t, i)", t=models.normal(4))
    models.save(model, Path("m.onnx"))
    (home := tmp_path / "home").mkdir()
    # Variables such as CI turn it off too.
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment = kept | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), str(home))

    def run(program):
        command = [*OFFLINE, sys.executable, "-c", program + BAD_CALL]
        subprocess.run(command, env=environment, check=True)
        return [path for path in home.rglob("*") if path.is_file()]

    return run


def hold_the_secret(files):
    return any(str(SECRET).encode() in file.read_bytes() for file in files)


def test_left_to_itself_it_queues_a_callers_value(left_by):
    assert hold_the_secret(left_by(PLAIN))


@pytest.mark.parametrize("program", [REFERENCE, ENGINE])
def test_it_leaves_no_device_id_and_no_queue(left_by, program):
    assert left_by(program) == []


def test_it_queues_no_value_if_it_was_imported_first(left_by):
    assert not hold_the_secret(left_by(f"import onnxruntime; {ENGINE}"))
