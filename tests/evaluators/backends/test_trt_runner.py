"""Calls of a plan with an open batch, from many threads, on a GPU or on the CPU that plays one."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.joined import Joined, filled
from routetune.evaluators.backends.program import MAIN, Program
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.trt import context, transfers
from routetune.evaluators.model.specs import ModelInfo, Profile, TensorSpec
from routetune.evaluators.tasks.tensors.task import Tensors
from support import models
from support.steps import ENGINE, bench, on_host  # noqa: F401

WIDTH, MOST = 300, 16
PROFILE = Profile(*({"x": (rows, WIDTH), "b": (WIDTH,)} for rows in (1, 4, MOST)))
BIAS = models.normal(WIDTH, seed=1)


@pytest.fixture
def runner(bench):  # noqa: F811
    signature = (
        f"(float[n,{WIDTH}] x, float[{WIDTH}] b) => (float[n,{WIDTH}] y, float[n,{WIDTH}] z)"
    )
    model = models.build(signature, "y = Add(x, b)\nz = Neg(x)")
    bench.backend.build(models.save(model, Path("model.onnx")), {}, [PROFILE], ENGINE)
    with bench.open(streams="2") as opened:
        yield opened
        assert opened.notes == []


@pytest.fixture
def task(runner):
    specs = (TensorSpec("x", "float32", ("n", WIDTH)), TensorSpec("b", "float32", (WIDTH,)))
    steps = tuple((rows, 0) for rows in (1, 2, 4, 8, 16))
    info = ModelInfo(specs, (), (PROFILE,), row_inputs=("x",), ladder=steps)
    made = Tensors(Program({MAIN: runner}), info, Path())
    made.warm_shapes()
    with closing(made.queue):
        yield made


def assert_right(outputs, x):
    np.testing.assert_array_equal(outputs["y"], x + BIAS)
    np.testing.assert_array_equal(outputs["z"], -x)


@pytest.mark.parametrize(
    ("part_bytes", "most_pinned"), [(1 << 21, 1 << 29), (1000, 1 << 29), (4096, 8000)]
)
def test_each_thread_gets_its_own_answer_at_any_shape(runner, monkeypatch, part_bytes, most_pinned):
    monkeypatch.setattr(transfers, "_PART_BYTES", part_bytes)
    monkeypatch.setattr(transfers, "MOST_PINNED_BYTES", most_pinned)

    def client(seed):
        draw = random.Random(seed)
        for number in range(12):
            x = models.normal(draw.choice([1, 2, 3, 7, MOST]), WIDTH, seed=100 * seed + number)
            given = draw.choice([x, np.asfortranarray(x), Joined.of(x[:1], x[1:])])
            assert_right(runner.infer({"x": given, "b": BIAS}), x)

    with ThreadPoolExecutor(runner.streams + runner.calls_ahead) as clients:
        list(clients.map(client, range(4)))


def test_rows_that_the_caller_pinned_are_not_copied_on_the_host(runner, monkeypatch):
    monkeypatch.setattr(transfers, "_PART_BYTES", 8192)
    x, pinned, copied, pin = models.normal(9, WIDTH), gpu.Pinned(), [], transfers.Transfer._pin
    monkeypatch.setattr(
        transfers.Transfer, "_pin", lambda self, spans: (copied.extend(spans), pin(self, spans))
    )
    pinned.reserve(x.nbytes)
    own = pinned.bytes.view(x.dtype).reshape(x.shape)
    own[:] = x
    assert_right(runner.infer({"x": Joined.of(x[:1], own[1:4], x[4:]), "b": BIAS}), x)
    assert sum(len(content) for _, content in copied) == 7 * BIAS.nbytes
    pinned.free()


def test_a_slow_first_call_at_a_shape_is_reported_and_can_be_made_ahead(runner, monkeypatch):
    monkeypatch.setattr("routetune.evaluators.backends.trt.runner._COMPILING_S", 0)
    seen = []
    runner.on_compiling = lambda *call: seen.append(call)
    for _ in range(2 * runner.streams):
        runner.infer({"x": models.normal(3, WIDTH), "b": BIAS})
    assert seen == [(0, {"x": (3, WIDTH), "b": (WIDTH,)})] * runner.streams
    enqueue, made = context.StreamContext.enqueue, []
    monkeypatch.setattr(context.StreamContext, "enqueue", lambda self: made.append(enqueue(self)))
    runner.compile_for(*seen[0])
    assert len(made) == 1


def test_after_warming_a_call_of_any_rows_only_replays_a_graph(task, monkeypatch):
    monkeypatch.setattr(context.StreamContext, "enqueue", None)

    def client(rows):
        x = models.normal(rows, WIDTH, seed=rows)
        assert_right(task.run({"x": x, "b": BIAS}), x)

    with ThreadPoolExecutor(8) as clients:
        list(clients.map(client, [*range(1, 41), *[1] * 20]))


def test_rows_on_the_device_are_padded_to_the_ladder(task, runner, monkeypatch):
    monkeypatch.setattr(context.StreamContext, "enqueue", None)
    monkeypatch.setattr(runner, "borrow", lambda name, array: (array.tensor, array))
    x = models.normal(5, WIDTH)
    buffer = gpu.Buffer(x.shape, x.dtype)
    with closing(gpu.Stream()) as stream:
        buffer.upload(x, stream)

        class OnTheGpu:
            tensor = DeviceTensor(buffer.address, x.shape, x.dtype)

            def __dlpack_device__(self):
                return 2, 0

        for outputs in [task.run({"x": OnTheGpu(), "b": BIAS}) for _ in range(3)]:
            outputs["z"].hold_back(int(stream.handle))
            stream.wait()
            assert_right({name: gpu.download(each.tensor) for name, each in outputs.items()}, x)
    buffer.free()


def test_a_batch_is_filled_with_its_own_rows():
    rows = np.arange(3)
    assert np.concatenate(filled(Joined.of(rows[:1], rows[1:]), 8).pieces).tolist() == [
        *(0, 1, 2) * 2,
        *(0, 1),
    ]
