"""What a loaded bundle does with a caller's mistakes, and with a forked child."""

import subprocess
import sys

import numpy as np
import pytest

import routetune
from routetune import InputError
from routetune.configs.settings import make_settings
from routetune.evaluators.tasks.inspection import inspect
from support import models
from support.released import DATA

ELSEWHERE = ["runtime", "device"]
IDS = np.array([[1, 2, 3]])


def lookup(body):
    signature = "(int64[1,3] ids) => (float[1,3,4] y)"
    return models.build(signature, body, table=models.normal(10, 4), nine=np.int64(9))


@pytest.fixture(scope="module")
def embedder():
    with routetune.load(DATA / "bundle-1-embedder.zip", allow=ELSEWHERE) as engine:
        yield engine


def test_a_bundle_has_only_its_own_tasks_calls(embedder):
    assert embedder.task == "embed" and "embed" in dir(embedder)
    assert not any(hasattr(embedder, name) for name in ("generate", "stream", "transcribe", "x"))
    with pytest.raises(InputError, match="task is embed, so it cannot generate. Call `embed`"):
        embedder.generate("a")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([IDS], r"takes a dict of inputs by name, and was given a list. Call run\(\{'input_ids'"),
        ({"input_ids": [[1], [2, 3]]}, "'input_ids' cannot be read as an array"),
        ({"input_ids": IDS}, "lacks the input 'attention_mask'"),
    ],
)
def test_inputs_in_a_wrong_form(embedder, given, message):
    with pytest.raises(InputError, match=message):
        embedder.run(given)


def test_an_id_that_the_runtime_refuses(embedder):
    inputs = {spec["name"]: np.ones_like(IDS) for spec in embedder.manifest["info"]["inputs"]}
    with pytest.raises(InputError, match="refuses these inputs.*out of data bounds"):
        embedder.run(inputs | {"input_ids": IDS + 10**6})


def test_an_id_outside_its_table_never_reaches_the_engine(tmp_path):
    path = models.save(lookup("i = Cast<to=6>(ids) y = Gather(table, i)"), tmp_path / "m.onnx")
    routetune.sweep(path, "fusion=all", max_trials=1)
    with routetune.load(routetune.export(output="m.bundle", format="bundle")) as engine:
        assert engine.run({"ids": [[0, 9, -10]]})["y"].shape == (1, 3, 4)
        for wrong in (10, -11, 2**32):
            with pytest.raises(
                InputError, match=f"holds the id {wrong}, and its table has 10 rows"
            ):
                engine.run({"ids": [[0, wrong, 1]]})


def test_ids_that_the_model_clamps_have_no_limit(tmp_path):
    path = models.save(lookup("i = Min(ids, nine) y = Gather(table, i)"), tmp_path / "m.onnx")
    assert inspect(make_settings(None, {"model": path})).inputs[0].table_rows is None


def test_a_forked_child_leaves_the_parents_files_and_the_parent_removes_them(tmp_path):
    program = f"""
import os, sys, tempfile, routetune
tempfile.tempdir = {str(tmp_path)!r}
engine = routetune.load(sys.argv[1], allow={ELSEWHERE})
if os.fork() == 0:
    import atexit
    atexit._run_exitfuncs()
    os._exit(0)
os.wait()
print(len(engine.embed(["the cat", "a dog"])))
"""
    command = [sys.executable, "-c", program, DATA / "bundle-1-embedder.zip"]
    assert subprocess.check_output(command, text=True) == "2\n"
    assert not list(tmp_path.glob("routetune-*"))
