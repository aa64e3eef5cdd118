"""Runs `tune` in a process of its own, as users do."""

import json
import subprocess
import sys

TUNE = [sys.executable, "-m", "routetune"]
ON_CPU = ("--backend", "onnxruntime", "--device", "cpu")


def tune(*arguments, code=0, **options):
    done = subprocess.run([*TUNE, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def tune_json(*arguments, **options):
    return json.loads(tune(*arguments, "--json", **options).stdout)


def refusal(*arguments):
    done = tune(*arguments, code=2)
    assert not done.stdout
    return done.stderr
