"""A seeded sample of the points that `benchmarks/fault_points.py` strikes."""

import json
import subprocess
import sys

import pytest

from support.cli import TESTS


@pytest.mark.slow
def test_a_fault_at_any_point_loses_nothing_and_blames_no_route():
    command = [sys.executable, "-m", "support.fault_points", "--sample", "3", "--jobs", "1"]
    printed = subprocess.run(command, cwd=TESTS, stdout=subprocess.PIPE, check=True).stdout
    results = [json.loads(line) for line in printed.splitlines()]
    assert [bool(result["struck"]) for result in results] == [True] * 24
    assert [result for result in results if result["violations"]] == []
