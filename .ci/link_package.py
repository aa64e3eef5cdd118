"""Lays the package out in `.view/` as it is imported, and adds that to this Python's path.

The layout comes from `package-dir` in pyproject.toml. The links are to whole folders, so a new
file in one is seen at once.
"""

import shutil
import sysconfig
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VIEW = ROOT / ".view"

project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
folders = project["tool"]["setuptools"]["package-dir"]
shutil.rmtree(VIEW, ignore_errors=True)
(VIEW / "routetune").mkdir(parents=True)
for entry in (ROOT / folders.pop("routetune")).iterdir():
    if entry.name != "__pycache__":
        (VIEW / "routetune" / entry.name).symlink_to(entry)
for package, folder in folders.items():
    VIEW.joinpath(*package.split(".")).symlink_to(ROOT / folder)
Path(sysconfig.get_path("purelib"), "routetune-view.pth").write_text(f"{VIEW}\n")
