import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
PACKAGES = ("tuner", "routes", "evaluators", "storage", "configs")
PIP = [sys.executable, "-m", "pip", "-q"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture
def source(tmp_path):
    for name in PACKAGES:
        ignore = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    return tmp_path / "source"


def install_and_sweep(requirement):
    subprocess.run([*PIP, "install", *OFFLINE, "--target", "site", requirement], check=True)
    options = {"env": os.environ | {"PYTHONPATH": str(Path("site").absolute())}, "text": True}
    where = [sys.executable, "-c", "import routetune.storage as s; print(s.__file__)"]
    assert str(Path("site").absolute()) in subprocess.check_output(where, **options)
    command = ["site/bin/tune", "sweep", "mlp.onnx", "--config", "quick", "--max-trials", "1"]
    assert "The default route stands" in subprocess.check_output(command, **options)


def test_the_wheel_holds_the_whole_tree_and_runs(source, mlp):
    files = [p.relative_to(source) for name in PACKAGES for p in (source / name).rglob("*.*")]
    subprocess.run([*PIP, "wheel", *OFFLINE, source], check=True)
    (wheel,) = Path().glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name}
    assert packed == {f"routetune/{str(path).removeprefix('tuner/')}" for path in files}
    install_and_sweep(wheel)


def test_it_installs_from_a_git_url(source, mlp):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
        subprocess.run([*git, *arguments], check=True)
    install_and_sweep(f"git+{source.as_uri()}")


def test_it_installs_from_an_sdist(source, mlp):
    build = [sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", ".", source]
    subprocess.run(build, check=True, capture_output=True)
    (archive,) = Path().glob("*.tar.gz")
    install_and_sweep(archive)
