"""Whoever shares the pages, and however few there are, each answer is its answer alone."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.generation.block_manager import BlockManager
from routetune.evaluators.generation.host_pages import HostPages
from routetune.evaluators.generation.paged_scheduler import PagedScheduler
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.paged_cache import PAGE_TOKENS
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.steps import Steps
from routetune.evaluators.passes.recipe import Recipe
from support import decoders

CONTEXT_PAGES = decoders.POSITIONS // PAGE_TOKENS


class Hashing:
    """A runner whose slots each hold a hash of all the tokens up to theirs, and which reads all."""

    max_rows, chunk_tokens = 4, 32

    def __init__(self, runs_ahead=False):
        self.slots, self.steps, self.fault, self.chosen = {}, [], None, {}
        self.can_run_ahead = lambda: runs_ahead

    def start(self, spans):
        if self.fault:
            raise self.fault
        self.steps.append([span.end - span.start for span in spans])
        tokens = {}
        for span in spans:
            request, seen = span.request, []
            known = [*request.tokens, self.chosen.get(request)]
            for place in range(span.end):
                slot = span.pages[place // PAGE_TOKENS], place % PAGE_TOKENS
                if place >= span.start:
                    self.slots[slot] = hash((*seen, known[place]))
                seen.append(self.slots[slot])
            if span.is_last:
                tokens[request] = request.pick(np.random.default_rng(abs(seen[-1])).random(3))
        self.chosen = tokens
        return lambda: tokens


def scheduler(runner, pages=40, idle=40):
    return PagedScheduler(runner, BlockManager(pages, idle), None)


STEMS = [[], [1] * 16, [1] * 33, [1] * 16 + [2] * 20]
ARRIVALS = st.lists(
    st.tuples(
        st.one_of(st.sampled_from(STEMS), st.just("the last conversation")),
        st.lists(st.integers(0, 2), min_size=1, max_size=20),
        st.integers(1, 40),
        st.integers(0, 9),
        st.sampled_from(["greedy", "drawn", "withdrawn", "stopped"]),
    ),
    min_size=1,
    max_size=8,
)


def assert_each_is_as_alone(loop, pages, arrivals, alone):
    made, last = [], []
    for stem, own, count, pause, kind in arrivals:
        prompt = [*(last[:50] if isinstance(stem, str) else stem), *own]
        sampling = Sampling(temperature=kind == "drawn", seed=count)
        length = min(len(prompt) + count, decoders.POSITIONS)
        stop = [0] if kind == "stopped" else []
        request, twin = (Request(list(prompt), length, sampling.sampler(), stop) for _ in range(2))
        alone(twin)
        loop.submit(request)
        for _ in range(pause):
            loop.advance()
            held = {page for table in loop.blocks.tables.values() for page in table}
            assert len(held) + loop.blocks.available == pages
        request.is_finished |= kind == "withdrawn"
        made.append((request, twin.tokens[: len(request.tokens) if kind == "withdrawn" else None]))
        last = twin.tokens
    for _ in range(1000):
        if not all(request.is_finished for request, _ in made):
            loop.advance()
    loop.advance()
    assert [request.tokens for request, _ in made] == [expected for _, expected in made]
    assert loop.blocks.available == pages and not loop.blocks.tables


@pytest.mark.parametrize("runs_ahead", [False, True])
@settings(max_examples=60)
@given(arrivals=ARRIVALS, pages=st.integers(CONTEXT_PAGES, 14), idle=st.integers(0, 14))
def test_arrivals_cancellations_shared_prefixes_and_too_few_pages(
    runs_ahead, arrivals, pages, idle
):
    loop = scheduler(Hashing(runs_ahead), pages, idle)
    assert_each_is_as_alone(loop, pages, arrivals, lambda r: scheduler(Hashing()).finish([r]))


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return decoders.inspected(decoders.repeated_heads(), tmp_path_factory.mktemp("paged"))


@pytest.fixture(scope="module")
def runner(subject):
    return decoders.built(decoders.CPU, subject, Recipe(("paged_cache",), cpu=True))


def on_the_host(subject, runner, pages):
    sizes = {"pages": pages, "max_rows": 4, "pages_of_a_call": 2}
    host = HostPages(runner.resident(), Steps.of(subject.info), runner.static_cache, **sizes)
    host.chunk_tokens = 32
    return scheduler(host, pages)


@settings(max_examples=12)
@given(arrivals=ARRIVALS, pages=st.integers(CONTEXT_PAGES, 9))
def test_the_same_on_onnx_runtime_against_the_model_without_a_cache(
    subject, runner, arrivals, pages
):
    reference = Reference(subject.path)

    def alone(request):
        while not request.is_finished:
            request.append(request.pick(decoders.uncached_logits(reference, request.tokens)))

    assert_each_is_as_alone(on_the_host(subject, runner, pages), pages, arrivals, alone)


def test_a_nan_does_not_reach_the_request_that_takes_over_its_page(subject, runner):
    loop, cache = on_the_host(subject, runner, 5), Steps.of(subject.info).empty_cache(1, 31)
    loop.adopt(Request([1] * 32, 33, cached=31), {n: each + np.nan for n, each in cache.items()})
    loop.advance()
    loop.finish([after := Request([5], 25)])
    assert after.tokens[1:] == decoders.greedy(Reference(subject.path), [5], 24)


def test_a_next_turn_computes_only_what_is_new():
    loop = scheduler(runner := Hashing())
    loop.finish([first := Request([1, 2] * 35, 100)])
    runner.steps.clear()
    loop.finish([second := Request([*first.tokens, 0, 0], 103)])
    assert (first.reused, second.reused, runner.steps) == (0, 96, [[6]])
    loop.finish([timed := Request(list(first.tokens), 101, shares=False)])
    assert timed.reused == 0


def test_prompts_that_arrive_together_compute_their_shared_start_once():
    requests = [Request([7] * 96 + [n], 98) for n in range(4)]
    scheduler(runner := Hashing()).finish(requests)
    assert sum(map(sum, runner.steps)) == 96 + 4


def test_a_long_prompt_stalls_neither_an_answer_nor_a_short_prompt():
    loop = scheduler(runner := Hashing())
    loop.submit(answering := Request([1], 50))
    loop.submit(Request([2] * 300, 301))
    loop.finish([Request([0] * 9, 10)])
    loop.advance()
    assert runner.steps == [[1, 16, 9], [1, 32]] and len(answering.tokens) == 3


def test_a_device_is_given_each_step_before_the_last_is_read_and_none_too_many():
    loop = scheduler(runner := Hashing(runs_ahead=True))
    loop.submit(request := Request([1] * 14, 19))
    loop.advance()
    assert runner.steps == [[14], [1]] and len(request.tokens) == 15
    loop.finish([Request([2] * 3, 4)])
    while not request.is_finished:
        loop.advance()
    assert runner.steps == [[14], [1], [1, 3], [1], [1]]


def test_only_as_many_pages_are_touched_as_are_in_flight_or_kept():
    loop = scheduler(runner := Hashing(), pages=1000, idle=4)
    for token in range(20):
        loop.finish([Request([token] * 30, 48)])
    assert len({page for page, _ in runner.slots}) == 3 + 4


def test_a_failed_step_ends_the_running_requests_and_loses_no_page():
    loop = scheduler(runner := Hashing(), pages=5)
    first, waiting = Request([1] * 60, 70), Request([2] * 60, 70)
    loop.submit(first)
    loop.advance()
    runner.fault = RouteFailure("no")
    with pytest.raises(RouteFailure):
        loop.finish([waiting])
    assert first.failure and not waiting.is_finished and loop.blocks.available == 5
    runner.fault = None
    loop.finish([again := Request([1] * 60, 70)])
    scheduler(Hashing()).finish([alone := Request([1] * 60, 70)])
    assert waiting.is_finished and again.tokens == alone.tokens
