"""A device chooses the tokens that the host would, whatever the other rows ask for."""

from contextlib import closing

import numpy as np
import pytest

from routetune.evaluators.backends.host_memory import HostMemory
from routetune.evaluators.generation.choosing import SETTINGS, DeviceSampler, chooses_on_device
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.rules import apply_rules
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.generation_settings import Rules
from support.device_memory import uploaded

RULED = [
    (Sampling(), Rules()),
    (Sampling(repetition_penalty=1.7), Rules()),
    (Sampling(1, seed=1, presence_penalty=1.5, frequency_penalty=0.7), Rules(suppressed=(2, 99))),
    (Sampling(0.8, 5, 0.7, seed=2, frequency_penalty=-0.4), Rules(repetition_penalty=1.3)),
    (Sampling(), Rules(min_new_tokens=4, suppressed_first=(0, 1, 2, 4, 5))),
    (Sampling(1, seed=3), Rules(forced_eos_token_id=(6,), bad_words_ids=((1,),))),
]


def request_of(sampling, rules=None, new=8):
    request = Request([1, 5, 5], 3 + new, sampling.sampler(), stop=[3])
    apply_rules(rules or Rules(), request, 3, sampling)
    return request


def chosen(memory, requests, logits, vocabulary, id_type="i4"):
    """One token for each."""
    with closing(DeviceSampler(memory, vocabulary, len(requests))) as sampler:
        table = sampler.settings({each: (n, 3) for n, each in enumerate(requests)}, len(requests))
        *tensors, ids = uploaded(memory, logits, table, np.full(len(requests), -1, id_type))
        sampler.bind(*tensors, ids)()
        return memory.read(ids)()


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "dtype", "id_type"), [(5, "f8", "i8"), (50257, "f2", "i4")])
def test_the_likeliest_token_is_the_first_and_is_never_padding(memory, columns, dtype, id_type):
    values = np.random.default_rng(0).standard_normal((4, columns + 3)).astype(dtype)
    values[0] -= 10
    values[1] = 1
    values[2, columns - 1] = 9
    values[3, : columns - 2] = -np.inf
    values[:, columns:] = 99
    tokens = chosen(memory, [request_of(Sampling())] * 4, values, columns, id_type)
    np.testing.assert_array_equal(tokens, values[:, :columns].argmax(-1))


@pytest.mark.slow
def test_draws_are_the_host_s(memory):
    limits = [(None, None), (1, None), (40, 0.9), (3000, 0.9), (None, 0.7), (None, 1e-9)]
    samplings = [Sampling(t, k, p, seed=k or 0) for t in (1e-9, 0.7, 2) for k, p in limits]
    samplings[:0] = [Sampling(9, k, 0.6, seed) for k in (40, 300) for seed in range(4)]
    values = 4 * np.random.default_rng(0).standard_normal((len(samplings), 50257))
    values[::2] -= 30
    values[::5, 1::2] = -np.inf
    values[-4] = values[-4] > -29  # More ties than threads.
    values = values.astype(np.float16)
    tokens = chosen(memory, list(map(request_of, samplings)), values, 50257)
    assert tokens.tolist() == [s.sampler()(row) for s, row in zip(samplings, values, strict=True)]


@pytest.mark.slow
def test_logits_that_are_not_finite_give_some_token(memory):
    values = np.ones((3, 5)) * [[np.nan], [np.inf], [-np.inf]]
    requests = [request_of(Sampling(1, 2, 0.5)) for _ in values]
    assert chosen(memory, requests, values, 5, "i8").tolist() == [0, 0, 0]


def assert_rules_hold_a_step_ahead(memory):
    """Requests take turns at fewer rows, and the host learns each token a step late."""
    values = np.random.default_rng(0).standard_normal((len(RULED), 11, 8))
    requests, twins = ([request_of(*each) for each in RULED] for _ in range(2))
    for twin, own in zip(twins, values, strict=True):
        while len(twin.tokens) < twin.length:
            twin.append(twin.pick(own[len(twin.tokens)]))
    sampler, lengths, late = DeviceSampler(memory, 8, 3), [3] * len(RULED), []
    logits, table, ids = uploaded(memory, np.zeros((3, 8)), np.zeros(3, SETTINGS), np.zeros(3, int))
    launch = sampler.bind(logits, table, ids)
    for step in range(16):
        running = np.roll(range(3), step) + step // 4 % 2 * 3
        memory.write(logits.address, np.array([values[n, lengths[n]] for n in running]))
        rows = {requests[n]: (row, lengths[n]) for row, n in enumerate(running)}
        memory.write(table.address, sampler.settings(rows, 3))
        launch()
        for request, token in late:
            request.tokens.append(token)
        late = list(zip(rows, memory.read(ids)().tolist(), strict=True))
        lengths = [length + (n in running) for n, length in enumerate(lengths)]
    for request, token in late:
        request.tokens.append(token)
    assert [each.tokens for each in requests] == [each.tokens for each in twins]


def test_rules_hold_in_the_host_s_memory():
    assert_rules_hold_a_step_ahead(HostMemory())


@pytest.mark.slow
def test_rules_hold_on_a_gpu(memory):
    assert_rules_hold_a_step_ahead(memory)


def test_only_rules_about_the_order_of_tokens_need_the_host():
    assert all(chooses_on_device(request_of(*each)) for each in RULED)
    for rules in (Rules(no_repeat_ngram_size=2), Rules(bad_words_ids=((1, 2),))):
        assert not chooses_on_device(request_of(Sampling(), rules))
