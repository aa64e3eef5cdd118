"""What a sweep finds out about the user's own call, and what its bundle then does with requests."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import routetune
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.backends.ort.cpu_runner import CpuRunner
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model.specs import ModelInfo, Profile, TensorSpec
from routetune.evaluators.tasks.itemwise import ladder, padding
from support import models, raw_data, scripted

TEXTS = ["the cat", "a dog ran", "the cat sat on the mat", "cat", "the dog sat"]
LADDER = {(rows, tokens) for rows in (1, 4, 5, 8) for tokens in (16, 32, 40)} | {(5, 5)}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """On two streams of a back end that is said to compile each new shape."""
    folder = tmp_path_factory.mktemp("requests")
    model = raw_data.text_model(folder / "model")
    raw_data.tokenizer(model.parent, model_max_length=40)
    (folder / "texts.txt").write_text("\n".join(TEXTS))
    options = {"inputs": folder / "texts.txt", "fixed": "streams=2", "max_latency": 5000}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnnxRuntime, "compiles_each_shape", True)
        routetune.sweep(model, workdir=folder, device="cpu", max_trials=1, jobs=1, **options)
    routetune.export(output=folder / "bundle", format="bundle", workdir=folder)
    return folder


def shapes_run(monkeypatch, name):
    """A list that gains this input's shape at each call of an engine."""
    shapes, infer = [], CpuRunner.infer

    def watched(runner, inputs, profile=0):
        shapes.append(inputs[name].shape)
        return infer(runner, inputs, profile)

    monkeypatch.setattr(CpuRunner, "infer", watched)
    return shapes


def test_the_bundle_has_a_tuned_budget_and_none_of_the_raw_samples(swept):
    with routetune.load(swept / "bundle") as engine:
        assert 1 <= engine.info.batch_budget <= 8 * 8
        assert not list(engine._task.folder.glob("requests*"))


def test_the_verdict_gives_the_rate_of_the_users_own_call(swept):
    result = routetune.show(workdir=swept)
    figures = result.to_json()["trials"][0]["requests"]
    assert figures["items_per_s"] > 0 and figures["lone_ms"] > 0 and figures["tokens"] == 5
    assert any("texts/s in bulk" in each.text for each in result.summary.statements)


@pytest.mark.slow
@pytest.mark.usefixtures("full_finals")
def test_the_winner_is_the_fastest_at_the_users_call_and_not_the_fastest_engine(swept, monkeypatch):
    scripted.install(monkeypatch.setattr)
    routes = "micros=500 × delay=20 + micros=600"
    result = routetune.sweep(swept / "model/model.onnx", routes, inputs=swept / "texts.txt", jobs=2)
    assert dict(result.winner.route) == {"micros": "600"}
    rows = {row.result: row.route for row in result.summary.rows if "delay" in row.route}
    assert list(rows) == ["slower on your samples"]
    assert any("from raw input to answer" in each.text for each in result.summary.statements)


@pytest.mark.slow
def test_plain_tensors_are_padded_to_the_ladder_and_keep_to_the_bounded_batch(monkeypatch):
    model = models.build("(float[n,2] x) => (float[n,1] y)", "y = MatMul(x, w)", w=[[1.0], [10.0]])
    monkeypatch.setattr(OnnxRuntime, "compiles_each_shape", True)
    options = {"dim": "n=1,8,32", "max_latency": 5000, "device": "cpu", "max_trials": 1}
    routetune.sweep(models.save(model, Path("model.onnx")), **options)
    with routetune.load(routetune.export(output="bundle", format="bundle")) as engine:
        shapes, rows = shapes_run(monkeypatch, "x"), models.normal(19, 2)
        np.testing.assert_allclose(engine.run({"x": rows})["y"], rows @ [[1], [10]], atol=1e-5)
    assert sorted(shapes) == [(4, 2), (8, 2), (8, 2)]


def test_every_request_runs_at_a_shape_that_was_gated(swept, monkeypatch):
    with routetune.load(swept / "bundle") as engine:
        shapes = shapes_run(monkeypatch, "input_ids")
        for count in range(1, 38, 3):
            texts = ["cat " * words for words in range(count)]
            expected = list(map(raw_data.embedding, texts))
            np.testing.assert_allclose(engine.embed(texts), expected, atol=1e-6)
        assert set(engine.info.ladder) == LADDER
        (folder,) = (swept / "workloads").iterdir()
        workload = Workload(folder, engine.info)
    gated = {workload.inputs(index)["input_ids"].shape for index, _ in workload.gated()}
    assert len(set(shapes)) > 3 and set(shapes) <= LADDER <= gated


def test_a_callers_own_ids_are_padded_to_the_ladder_and_its_outputs_are_not(swept, monkeypatch):
    with routetune.load(swept / "bundle") as engine:
        shapes = shapes_run(monkeypatch, "input_ids")
        for shape in [(1, 2), (1, 16), (2, 17), (5, 5), (7, 39), (11, 3)]:
            ids = np.random.default_rng(0).integers(4, len(raw_data.WORDS), shape)
            outputs = engine.run({"input_ids": ids, "attention_mask": np.ones_like(ids)})
            np.testing.assert_array_equal(outputs["last_hidden_state"], raw_data.TABLE[ids])
        with pytest.raises(routetune.InputError, match="1x41.*outside"):
            engine.run(dict.fromkeys(("input_ids", "attention_mask"), np.ones((1, 41), int)))
    assert shapes[:5] == [(1, 16), (1, 16), (4, 32), (5, 5), (8, 40)] and set(shapes) <= LADDER


@pytest.mark.parametrize(
    ("y", "axes"),
    [
        ("Mul(x, m)", {"y": (1,)}),
        ("ReduceSum(kept, axis)", {"y": ()}),
        ('Einsum<equation="bi,bj->bij">(x, x)', {"y": (1, 2)}),
        ("ReduceMean<axes=[1]>(kept)", {}),
        ("Concat<axis=1>(x, x)", {}),
    ],
)
def test_ids_are_padded_only_where_that_is_exact(tmp_path, y, axes):
    casts = "x = Cast<to=1>(input_ids) m = Cast<to=1>(attention_mask) kept = Mul(x, m)"
    signature = "(int64[b,s] input_ids, int64[b,s] attention_mask) => (float[] y)"
    model = models.build(signature, f"{casts} y = {y}", opset=17, axis=[1])
    shapes = (dict.fromkeys(("input_ids", "attention_mask"), (1, n)) for n in (1, 4, 20))
    specs = tuple(TensorSpec(name, "int64", None) for name in ("input_ids", "attention_mask"))
    workload = Workload(tmp_path, ModelInfo(specs, (), (Profile(*shapes),)))
    workload.write(0, {"input_ids": [[3, 1, 4, 1]], "attention_mask": [[1] * 4]}, None)
    assert padding.token_axes(workload, partial(models.run, model)) == axes


def test_shapes_that_a_call_compiled_are_run_by_the_next_load(swept, tmp_path, monkeypatch):
    def compiled_as_it_loads(home):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / home))
        compiled.clear()
        with routetune.load(swept / "bundle") as engine:
            for profile, shape in (0, (3, 7)), (1, (3, 9)), (0, (3, 7)):
                engine._task.program["model"].on_compiling(profile, {"input_ids": shape})
        return [(profile, shapes["input_ids"]) for profile, shapes in compiled]

    compiled = []
    monkeypatch.setattr(OnnxRuntime, "compiles_each_shape", True)
    monkeypatch.setattr(CpuRunner, "compile_for", lambda _, *call: compiled.append(call))
    (tmp_path / "a file").touch()
    found = list(map(compiled_as_it_loads, ["cache", "cache", "a file"]))
    assert found == [[], [(1, (3, 9)), (0, (3, 7))], []]


@pytest.mark.parametrize(
    ("low", "high", "rows"), [((1, 3), (20, 3), [1, 2, 4, 6, 8, 16, 20]), ((1, 1), (20, 9), [])]
)
def test_plain_tensors_have_a_ladder_if_only_their_batch_is_open(low, high, rows):
    info = ModelInfo((), (), (Profile({"x": low}, {"x": (6, 3)}, {"x": high}),))
    assert ladder.steps(info) == tuple((each, 0) for each in rows)


def test_closing_waits_for_the_running_batches_and_fails_the_rest(swept, monkeypatch):
    entered, may_run, infer = threading.Semaphore(0), threading.Event(), CpuRunner.infer

    def held(*arguments):
        entered.release()
        assert may_run.wait(60)
        return infer(*arguments)

    engine = routetune.load(swept / "bundle")
    monkeypatch.setattr(CpuRunner, "infer", held)
    request = engine.submit("embed", TEXTS * 20)
    assert entered.acquire(timeout=60) and entered.acquire(timeout=60)
    closing = threading.Thread(target=engine.close)
    closing.start()
    assert not wait([request], timeout=0.05).done
    may_run.set()
    closing.join()
    with pytest.raises(routetune.InputError, match="closed"):
        request.result()


def test_a_child_that_is_forked_amid_requests_and_a_late_thread_get_their_answers(swept):
    program = """
import os, sys, threading, routetune
engine = routetune.load(sys.argv[1])
busy = [engine.submit("embed", ["the cat"] * 200) for _ in range(4)]
if os.fork() == 0:
    print(engine.waiting, len(engine.embed(["a dog"] * 30)), flush=True)
    os._exit(0)
os.wait()
print(sum(len(each.result()) for each in busy))

def late():
    threading.main_thread().join()
    print(len(engine.embed(["a"] * 40)))

threading.Thread(target=late).start()
"""
    command = [sys.executable, "-c", program, swept / "bundle"]
    assert subprocess.check_output(command, text=True, timeout=120).split() == [
        "0",
        "30",
        "800",
        "40",
    ]


@pytest.mark.gpu
def test_on_a_gpu_the_finals_time_the_call_and_threads_get_their_own_answers():
    model = raw_data.text_model(Path("model"))
    raw_data.tokenizer(model.parent, model_max_length=16)
    Path("texts.txt").write_text("\n".join(TEXTS))
    options = {"inputs": "texts.txt", "device": "cuda", "max_latency": 50, "jobs": 2}
    result = routetune.sweep(model, max_trials=1, fixed="streams=2", **options)
    print(*(each.text for each in result.summary.statements), sep="\n")
    assert result.to_json()["trials"][result.winner.id]["finals"]["request_speedup"]
    texts = ["cat " * (words % 14) for words in range(200)]
    with routetune.load(routetune.export(output="bundle", format="bundle")) as engine:
        assert 1 <= engine.info.batch_budget <= 8 * 16
        with ThreadPoolExecutor(16) as clients:
            found = [*clients.map(engine.embed, texts), *engine.embed(texts)]
    np.testing.assert_allclose(found, list(map(raw_data.embedding, texts)) * 2, atol=1e-3)
