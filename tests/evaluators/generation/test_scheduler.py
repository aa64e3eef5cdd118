"""The loop gives the reference's tokens, wherever the cache is and whoever shares the batch."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routetune.configs.settings import make_settings
from routetune.evaluators.backends.ort.backend import create
from routetune.evaluators.backends.program import FunctionRunner
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.generation import capacities
from routetune.evaluators.generation.device_batch import DeviceBatch
from routetune.evaluators.generation.opening import for_decoder
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.row_scheduler import RowScheduler
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.steps import DECODE, Steps
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.tasks.inspection import inspect
from support import decoders, models
from support.decoders import HostExecutor, greedy


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return models.save(decoders.grouped_query(), tmp_path_factory.mktemp("loop") / "m.onnx")


@pytest.fixture(scope="module")
def reference(path):
    return Reference(path)


def inspected(path, dim):
    options = {"model": path, "prompt_tokens": 6, "new_tokens": 6, "dim": dim}
    return inspect(make_settings(None, options))


@pytest.fixture(scope="module", params=["batch_size=1,1,3", "batch_size=2"])
def info(request, path):
    return inspected(path, request.param)


@pytest.fixture(scope="module")
def in_place(path, info):
    subject, backend = SimpleNamespace(path=path, info=info), create("onnxruntime", "cpu", ())
    return decoders.built(backend, subject, Recipe(("static_cache",)))


def host_loop(call, info):
    return for_decoder(FunctionRunner(call), Steps.of(info))


def on_device(reference, info):
    executor, model = HostExecutor(reference), Steps.of(info)
    return RowScheduler(DeviceBatch(executor, model), model), executor


ARRIVALS = st.tuples(
    st.lists(st.integers(0, 95), min_size=1, max_size=40),
    st.integers(1, 40),
    st.integers(0, 12),
    st.sampled_from(["greedy", "stops", "on the host", "withdrawn"]),
)


@pytest.mark.parametrize("where", ["host", "device", "in place"])
@settings(max_examples=12)
@given(arrivals=st.lists(ARRIVALS, min_size=1, max_size=5))
def test_requests_that_come_and_go_get_the_reference_s_tokens(
    reference, info, in_place, where, arrivals
):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(capacities, "_CHEAP_CACHE", 16)
        loop, _ = on_device(reference, info)
        if where == "host":
            loop = host_loop(lambda inputs, _: reference.run(inputs), info)
        if where == "in place":
            loop = for_decoder(in_place, Steps.of(info))
        expected = {}
        for prompt, count, pause, kind in arrivals:
            answer = greedy(reference, prompt, count)
            request = Request(list(prompt), len(prompt) + count)
            if kind == "stops":
                request.stop = [answer[count // 2]]
                answer = answer[: answer.index(answer[count // 2]) + 1]
            if kind == "on the host":
                request.sampler = lambda logits: int(logits.argmax())
            loop.submit(request)
            for _ in range(pause):
                loop.advance()
            if kind == "withdrawn":
                request.is_finished = True
                answer = answer[: len(request.tokens) - len(prompt)]
            expected[request] = prompt + answer
        while not all(each.is_finished for each in expected):
            loop.advance()
    assert [each.tokens for each in expected] == list(expected.values())
    loop.close()


def test_a_step_keeps_its_shape_and_reads_back_only_tokens(reference, path):
    loop, executor = on_device(reference, inspected(path, "batch_size=1"))
    loop.finish([Request([1, 2, 3], 60)])
    assert [shape for profile, shape in executor.bound if profile == DECODE] == [(1, 64)]
    assert executor.reads == [(1, 96)] + [(1, 1)] * 56


def test_a_device_draws_the_host_s_tokens_and_reads_back_only_those(reference, info):
    def answers(loop):
        samplers = Sampling(1, top_k=9, seed=1).sampler(), None, Sampling(2, seed=2).sampler()
        requests = [Request([4] * (n + 1), 30, each) for n, each in enumerate(samplers)]
        loop.finish(requests)
        return [each.tokens for each in requests]

    loop, executor = on_device(reference, info)
    assert answers(loop) == answers(host_loop(lambda inputs, _: reference.run(inputs), info))
    assert sum(shape[-1] == decoders.VOCABULARY for shape in executor.reads) == 3


def test_a_request_joins_at_the_next_step(reference, path):
    rows = []

    def call(inputs, profile):
        rows.append((profile, len(inputs["input_ids"])))
        return reference.run(inputs)

    loop = host_loop(call, inspected(path, "batch_size=1,1,3"))
    loop.submit(long := Request([1, 2], 8))
    loop.advance()
    loop.advance()
    loop.finish([Request([3], 4)])
    while not long.is_finished:
        loop.advance()
    assert rows == [(0, 1), (1, 1), (0, 1), (1, 2), (1, 2), (1, 1), (1, 1)]


def test_a_nan_does_not_reach_the_request_that_takes_over_its_row(reference, path):
    loop, _ = on_device(reference, inspected(path, "batch_size=1"))
    broken = Request([1] * 10, 12, cached=9)
    cache = loop.model.empty_cache(1, 9)
    loop.adopt(broken, {name: value + np.nan for name, value in cache.items()})
    loop.finish([after := Request([5], 12)])
    assert after.tokens[1:] == greedy(reference, [5], 11)


def test_a_failure_ends_the_running_requests_and_not_the_loop(reference, info):
    faults = [RouteFailure("no"), None]

    def call(inputs, profile):
        if faults and (fault := faults.pop()):
            raise fault
        return reference.run(inputs)

    loop = host_loop(call, info)
    first, second, third = (Request([token], 5) for token in (1, 2, 3))
    with pytest.raises(RouteFailure):
        loop.finish([first, second])
    assert first.failure is second.failure is not None
    loop.finish([third])
    assert third.tokens[1:] == greedy(reference, [3], 4)


@pytest.mark.parametrize("where", ["host", "device"])
@pytest.mark.parametrize("rewrites", [(), ("standard_ops",)])
def test_a_model_without_position_ids_shares_a_batch(tmp_path, where, rewrites):
    path = models.save(decoders.fused(), tmp_path / "m.onnx")
    info = inspected(path, "batch_size=1,1,3")
    assert info.decoder.takes_padding and info.decoder.pads_right
    route = decoders.rewritten(SimpleNamespace(path=path, info=info), Recipe(rewrites))
    decoders.save(route, tmp_path / "route.onnx")
    engine = Reference(tmp_path / "route.onnx")
    loop, _ = on_device(engine, info)
    if where == "host":
        loop = host_loop(lambda inputs, _: engine.run(inputs), info)
    prompts = [[5, 6, 7], list(range(20, 40)), [9], [3] * 6]
    requests = [Request(list(each), len(each) + 20 - 4 * n) for n, each in enumerate(prompts)]
    loop.finish(requests)
    assert loop.max_rows == 3
    for prompt, request in zip(prompts, requests, strict=True):
        count = request.length - len(prompt)
        assert request.tokens == prompt + greedy(Reference(path), prompt, count)


def test_a_runner_may_say_that_its_cache_is_not_static(reference, info):
    runner = SimpleNamespace(
        static_cache=None,
        has_pages=False,
        is_on_host=False,
        takes_any_shape=False,
        resident=lambda: HostExecutor(reference),
    )
    for_decoder(runner, Steps.of(info)).finish([request := Request([5], 6)])
    assert request.tokens[1:] == greedy(reference, [5], 5)
