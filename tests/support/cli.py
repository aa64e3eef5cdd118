"""Runs `tune`: in this process, or with `fresh=True` in one of its own, which takes seconds."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from routetune.cli import main

TESTS = Path(__file__).parents[1]
TUNE = [sys.executable, "-m", "routetune"]
ON_CPU = ("--backend", "onnxruntime", "--device", "cpu")


def with_path(folder):
    """An environment in which Python imports from this folder, and then from where we do."""
    folders = filter(None, (str(folder), os.environ.get("PYTHONPATH")))
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders)}


def _in_this_process(words):
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ran = CliRunner(catch_exceptions=False).invoke(main, words, prog_name="tune")
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
    return subprocess.CompletedProcess(words, ran.exit_code, ran.stdout, ran.stderr)


def tune(*arguments, code=0, fresh=False):
    words = list(map(str, arguments))
    if fresh:
        done = subprocess.run([*TUNE, *words], capture_output=True, text=True)
    else:
        done = _in_this_process(words)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def tune_json(*arguments, **options):
    return json.loads(tune(*arguments, "--json", **options).stdout)


def refusal(*arguments, **options):
    done = tune(*arguments, code=2, **options)
    assert not done.stdout
    return done.stderr


def unwrapped(*arguments, **options):
    """What a command prints, on one line."""
    return " ".join(tune(*arguments, **options).stdout.split())


def said(result):
    """All the statements of a sweep's verdict."""
    return "\n".join(each.text for each in result.summary.statements)
