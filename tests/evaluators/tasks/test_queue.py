"""Requests from many threads share batches, and each gets the answer that it would get alone."""

import random
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

import numpy as np
import pytest

from routetune import InputError
from routetune.configs.settings import make_settings
from routetune.evaluators import tasks
from routetune.evaluators.backends.program import MAIN, Program
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate import preparation
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.tasks.inspection import inspect
from routetune.evaluators.tasks.itemwise import timing
from routetune.evaluators.tasks.itemwise.request import Row
from routetune.evaluators.tasks.itemwise.texts import TextFeed
from routetune.evaluators.tasks.preparing import prepare
from support import raw_data
from support.raw_data import TABLE, WORDS, embedding

UNKNOWN = WORDS.index("[UNK]")
LONG = "the cat " * 20
PATIENCE_S = 60


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("queue")
    model = raw_data.text_model(folder / "model")
    (folder / "texts.txt").write_text("\n".join(texts_of(random.Random(0), 16, least=1)))
    settings = make_settings(None, {"model": model, "inputs": folder / "texts.txt"})
    settings = prepare(settings, [model.parent], folder / "store")
    workload = Workload(folder / "workload", inspect(settings))
    preparation.prepare(settings, workload)
    return workload, Reference(model)


class Watched:
    """The task over the real model. Its calls are noted and can be held, and [UNK] fails one."""

    def __init__(self, swept, streams=1, runner=(), **changes):
        workload, self._reference = swept
        self.shapes, self.threads = [], set()
        self.entered, self.may_run = threading.Semaphore(0), threading.Event()
        self.may_run.set()
        program = Program.calling(self._infer)
        program[MAIN].streams = streams
        vars(program[MAIN]).update(runner)
        turns = threading.Semaphore(streams + program[MAIN].calls_ahead)
        info = replace(workload.studied_info, **changes)
        self.task = tasks.of(info)(program, info, workload.folder, lambda: turns)

    def hold(self):
        """Keep the engine busy with one text, until `may_run` is set."""
        self.may_run.clear()
        first = self.task.submit("embed", "cat")
        assert self.entered.acquire(timeout=PATIENCE_S)
        return first

    def queued(self, call, *arguments, **options):
        """Submit a request, and return once its rows are waiting."""
        future, queue = self.task.submit(call, *arguments, **options), self.task.queue
        while not (future._request in (*queue._waiting, *queue._texts) or future.done()):
            wait([future], timeout=0.001)
        return future

    def _infer(self, inputs, profile):
        self.shapes.append(inputs["input_ids"].shape)
        self.threads.add(threading.current_thread())
        self.entered.release()
        assert self.may_run.wait(PATIENCE_S)
        if (inputs["input_ids"] == UNKNOWN).any():
            raise ModelError("The model refuses these inputs.")
        return self._reference.run(inputs)


def texts_of(draw, count, least=0):
    return [" ".join(draw.choices(WORDS[4:], k=draw.randint(least, 10))) for _ in range(count)]


def tensors_of(ids):
    return {"input_ids": np.array(ids), "attention_mask": np.ones_like(ids)}


def assert_embeds(found, texts):
    np.testing.assert_allclose(found, [embedding(text) for text in texts], atol=1e-6)


def test_a_lone_request_runs_at_once_in_its_callers_thread(swept):
    engine = Watched(swept)
    assert_embeds([engine.task.embed("a cat")], ["a cat"])
    assert engine.shapes == [(1, 4)]
    assert engine.threads == {threading.current_thread()}


def test_texts_are_sorted_by_length_and_answered_in_their_order(swept):
    engine, texts = Watched(swept), ["a", "the cat sat on the mat on the mat"] * 8
    assert_embeds(engine.task.embed(texts), texts)
    assert sorted(engine.shapes) == [(8, 3), (8, 11)]


@pytest.mark.parametrize(("row_inputs", "calls"), [(("input_ids", "attention_mask"), 1), ((), 3)])
def test_waiting_requests_share_a_batch_if_rows_are_independent(swept, row_inputs, calls):
    engine, texts = Watched(swept, row_inputs=row_inputs), ["a", "a cat", "the dog"]
    engine.hold()
    requests = [engine.queued("embed", text) for text in texts]
    assert engine.task.waiting == 4
    engine.may_run.set()
    assert_embeds([each.result() for each in requests], texts)
    assert len(engine.shapes) == 1 + calls
    assert [each.tokens for each in requests] == [3, 4, 4]


def test_tensors_of_one_shape_share_a_batch_and_no_memory(swept):
    engine, calls = Watched(swept), [[[4, 5]], [[6, 7], [8, 9]], [[4, 5, 6]]]
    engine.hold()
    requests = [engine.queued("run", tensors_of(ids)) for ids in calls]
    engine.may_run.set()
    for ids, request in zip(calls, requests, strict=True):
        np.testing.assert_array_equal(request.result()["last_hidden_state"], TABLE[ids])
    assert engine.shapes[1:] == [(3, 2), (1, 3)]
    assert requests[0].result()["last_hidden_state"].base is None


def test_a_request_that_fails_its_batch_fails_alone(swept):
    engine = Watched(swept)
    engine.hold()
    good, bad = engine.queued("embed", "a cat"), engine.queued("embed", "a zebra")
    engine.may_run.set()
    assert_embeds([good.result()], ["a cat"])
    assert "refuses" in str(bad.exception())


def test_texts_that_wait_are_tokenized_together_and_keep_their_own_options(swept, monkeypatch):
    engine, calls, rows = Watched(swept), [], TextFeed.rows

    def noted(feed, items, start, **options):
        calls.append(len(items))
        return rows(feed, items, start, **options)

    engine.hold()
    monkeypatch.setattr(TextFeed, "rows", noted)
    cut = [engine.queued("embed", text, truncate=True) for text in (LONG, "a", "a dog")]
    refused, beside = engine.queued("embed", LONG), engine.queued("embed", "a cat")
    engine.may_run.set()
    assert_embeds([each.result() for each in (*cut[1:], beside)], ["a", "a dog", "a cat"])
    assert cut[0].result().shape == beside.result().shape
    assert "index 0" in str(refused.exception())
    assert calls == [3, 2, 1, 1]


def test_a_cancelled_request_is_not_run(swept):
    engine = Watched(swept)
    first, second = engine.hold(), engine.queued("embed", ["a"] * 3)
    assert second.cancel()
    engine.may_run.set()
    assert not wait([first, second], PATIENCE_S).not_done
    assert engine.shapes == [(1, 3)]


def test_a_callback_may_make_a_call_of_its_own(swept):
    engine, later = Watched(swept), Future()
    engine.hold().add_done_callback(lambda _: later.set_result(engine.task.embed("a dog")))
    engine.may_run.set()
    assert_embeds([later.result(PATIENCE_S)], ["a dog"])


def test_a_large_request_holds_up_no_other(swept, monkeypatch):
    """Batches are noted as they are made, since their threads may start in another order."""
    engine = Watched(swept)
    engine.hold()
    made, take = [], engine.task.queue._take
    monkeypatch.setattr(engine.task.queue, "_take", lambda: made.append(take()) or made[-1])
    large, small = engine.queued("embed", ["a"] * 400), engine.queued("embed", ["cat " * 10] * 2)
    engine.may_run.set()
    wait([large, small], PATIENCE_S)
    assert [batch[0].tokens for batch in made if batch].index(12) <= 3


def test_each_stream_runs_a_batch_at_once(swept):
    engine = Watched(swept, streams=3)
    engine.may_run.clear()
    request = engine.task.submit("embed", ["a"] * 40)
    assert all(engine.entered.acquire(timeout=PATIENCE_S) for _ in range(3))
    assert len(engine.shapes) == 3
    engine.may_run.set()
    assert_embeds(request.result(), ["a"] * 40)


def test_only_full_batches_are_copied_ahead_of_the_streams(swept):
    engine = Watched(swept, runner={"calls_ahead": 2})
    engine.hold()
    few = engine.queued("embed", ["a"] * 3)
    assert not engine.entered.acquire(timeout=0.02)
    many = engine.task.submit("embed", ["a"] * 40)
    assert all(engine.entered.acquire(timeout=PATIENCE_S) for _ in range(2))
    assert engine.shapes == [(1, 3), (8, 3), (8, 3)]
    engine.may_run.set()
    assert_embeds([*few.result(), *many.result()], ["a"] * 43)


def test_an_engine_without_padding_is_filled_by_the_sum_of_the_tokens(swept):
    engine, texts = Watched(swept, runner={"packed_tokens": 48}), ["a"] * 28 + ["a " * 10]
    assert_embeds(engine.task.embed(texts), texts)
    assert sorted(engine.shapes) == [(13, 12), (16, 3)]
    engine.task.run(tensors_of([[4, 5]] * 50))
    assert engine.shapes[2:] == [(50, 2)]


def test_closing_fails_what_waits_and_what_comes_later(swept):
    engine = Watched(swept)
    engine.hold()
    request = engine.queued("embed", "a")
    engine.task.close()
    engine.may_run.set()
    assert "closed" in str(request.exception())
    with pytest.raises(InputError, match="closed"):
        engine.task.embed("a")


def test_a_batch_keeps_to_the_budget_of_tokens(swept):
    engine, texts = Watched(swept, batch_budget=24), texts_of(random.Random(1), 60)
    assert_embeds(engine.task.embed(texts), texts)
    assert 12 < max(rows * tokens for rows, tokens in engine.shapes) <= 24


def test_large_rows_are_prepared_only_as_they_are_run(swept, monkeypatch):
    prepared, rows = [], TextFeed.rows

    def large(feed, items, start, **options):
        prepared.extend(items)
        return [Row(e.values, None, e.tokens, size_bytes=10**9) for e in rows(feed, items, start)]

    monkeypatch.setattr(TextFeed, "chunk", 1)
    monkeypatch.setattr(TextFeed, "rows", large)
    engine = Watched(swept)
    engine.may_run.clear()
    request = engine.task.submit("embed", ["a"] * 20)
    assert engine.entered.acquire(timeout=PATIENCE_S)
    wait([request], timeout=0.05)
    assert len(prepared) <= 3
    engine.may_run.set()
    assert_embeds(request.result(), ["a"] * 20)


@pytest.mark.parametrize("seed", range(6))
def test_any_arrivals_cancellations_and_bad_requests_leave_each_answer_its_own(
    swept, monkeypatch, seed
):
    monkeypatch.setattr(TextFeed, "chunk", 7)
    ladder = ((1, 6), (1, 12), (4, 6), (4, 12), (8, 6), (8, 12)) if seed % 2 else ()
    runner = {"calls_ahead": 2, "packed_tokens": 0 if ladder else 40} if seed > 2 else {}
    engine = Watched(swept, streams=1 + seed % 3, runner=runner, ladder=ladder)

    def client(number):
        draw = random.Random(100 * seed + number)
        for _ in range(10):
            texts = texts_of(draw, draw.choice([1, 1, 2, 9, 30]))
            bad = draw.choice([None] * 6 + ["zebra", LONG, 7])
            if bad:
                texts.insert(draw.randrange(len(texts)), bad)
                with pytest.raises(InputError, match="refuses|index"):
                    engine.task.embed(texts)
            elif draw.random() < 0.5:
                assert_embeds(engine.task.embed(texts), texts)
            else:
                request = engine.task.submit("embed", texts)
                wait([request], timeout=draw.choice([0, 0.001, PATIENCE_S]))
                if not request.cancel():
                    assert_embeds(request.result(), texts)

    with ThreadPoolExecutor(8) as clients:
        list(clients.map(client, range(8), timeout=PATIENCE_S))
    engine.task.queue._preparers.shutdown()  # Cancelled requests may still be running.
    engine.task.queue._runners.shutdown()
    assert (engine.task.waiting, engine.task.queue._running) == (0, 0)
    assert not engine.task.queue._waiting and not engine.task.queue._bytes
    assert not engine.task.queue._texts
    assert not ladder or set(engine.shapes) <= set(ladder)


@pytest.mark.parametrize(
    ("call_ms", "max_latency_ms", "most_tokens"),
    [
        (lambda tokens: 50 + tokens, None, None),
        (lambda tokens: 50 + tokens, 80, range(15, 31)),
        (lambda tokens: 1 + tokens**2, None, range(1, 13)),
    ],
)
def test_the_budget_is_the_fastest_that_keeps_to_the_bound(
    swept, monkeypatch, call_ms, max_latency_ms, most_tokens
):
    """The clock is scripted: it moves only by what each call of the engine is said to take."""
    engine = Watched(swept)

    def clock():
        return sum(call_ms(rows * tokens) for rows, tokens in engine.shapes) / 1000

    monkeypatch.setattr(timing, "perf_counter", clock)
    timer = timing.RequestTimer(engine.task, pass_s=10)
    budget = timer.best_budget(max_latency_ms)
    assert budget in (most_tokens or [None])
    lengths = [len(text.split()) + 2 for text in texts_of(random.Random(0), 16, least=1)]
    assert timer.figures()["lone_ms"] == pytest.approx(call_ms(np.median(lengths)), rel=0.3)
