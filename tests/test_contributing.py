"""The examples in docs/contributing.md work when they are followed as written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
# A step that names a file, and the block of code that follows it.
STEP = re.compile(
    r"^\*\*\d\. (?:Write|Test it\*\* in) `([^`]+)`.*?```python\n(.*?)```", re.M | re.S
)


def test_a_task_and_a_pass_can_be_added(tmp_path):
    package, tests = tmp_path / "site" / "routetune", tmp_path / "tests"
    shutil.copytree(ROOT / "tuner", package)
    for name in ("configs", "routes", "storage", "evaluators"):
        shutil.copytree(ROOT / name, package / name)
    shutil.copytree(ROOT / "tests" / "support", tests / "support")
    shutil.copy(ROOT / "tests" / "conftest.py", tests)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)

    steps = STEP.findall((ROOT / "docs" / "contributing.md").read_text("utf-8"))
    for name, code in steps:
        path = (tmp_path if name.startswith("tests/") else package) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code, "utf-8")
    registry = package / "evaluators" / "tasks" / "__init__.py"
    (registry.parent / "predict" / "__init__.py").write_text('"""A price for each row."""\n')
    registry.write_text(registry.read_text().replace('"tensors",', '"predict", "tensors",'))

    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert len(steps) == 4 and "3 passed" in run.stdout, run.stdout + run.stderr
