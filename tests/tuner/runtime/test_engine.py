import subprocess
import sys

import pytest

import routetune
from support import models
from support.released import DATA

ELSEWHERE = ["runtime", "device"]


def test_bundle_1():
    inputs = {"x": models.normal(4, 32)}
    with routetune.load(DATA / "bundle-1.zip", allow=ELSEWHERE) as engine:
        assert models.rel(engine.run(inputs)["y"], models.run(models.mlp(), inputs)["y"]) < 1e-5


@pytest.mark.parametrize("name", ["bundle-1.zip", "bundle-1-gelu.zip"])
def test_a_released_bundle_passes_on_its_own_sample(name):
    assert routetune.verify(DATA / name, allow=ELSEWHERE)["loss"] < 1e-5


def test_loading_a_bundle_imports_no_sql_search_or_rewrite_code():
    program = f"import routetune, sys; routetune.load(sys.argv[1], allow={ELSEWHERE}); "
    command = [sys.executable, "-c", program + "print(*sys.modules)", DATA / "bundle-1.zip"]
    loaded = set(subprocess.check_output(command, text=True).split())
    ours = ("search", "session", "workers", "routes.strategies", "evaluators.passes")
    heavy = {"sqlalchemy", "sqlite3", "alembic", "optuna", "onnx", "onnx_ir", "onnxscript"}
    assert "onnxruntime" in loaded
    assert not loaded & {*heavy, *(f"routetune.{name}" for name in ours)}
