"""A model's own rules choose the tokens that Transformers chooses."""

import pytest

from routetune.evaluators.generation import rules
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model import generation_settings
from support.raw_data import write_json

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

END = 3
PROMPTS = ([1], [1, 5, 5, 2], [1, 7, 4, 0, 6], [2], [6, 6])


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "vocab_size": 8, "initializer_range": 1.0}
    configuration = transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=END)
    model = transformers.GPT2LMHeadModel(configuration).eval().requires_grad_(False)
    ending = torch.arange(8) == END  # So that some answers end early.
    model.lm_head.register_forward_hook(lambda module, given, logits: logits / 10 + ending / 2)
    return model


def theirs(model, prompt, stated):
    ids = torch.tensor([prompt])
    own = {"max_new_tokens": None if "max_length" in stated else 12, "eos_token_id": END} | stated
    return model.generate(ids, attention_mask=torch.ones_like(ids), **own)[0].tolist()


def ours(model, prompt, found):
    length = len(prompt) + rules.usual_new_tokens(found, len(prompt), len(prompt) + 12)
    request = Request(list(prompt), length, stop=[END])
    rules.apply_rules(found, request, len(prompt))
    while not request.is_finished:
        request.cached = len(request.tokens)
        request.append(request.choose(model(torch.tensor([request.tokens])).logits[0, -1].numpy()))
    return request.tokens


@pytest.mark.parametrize(
    "stated",
    [
        {"repetition_penalty": 1.8},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 3},
        {"bad_words_ids": [[END], [0], *([n, n] for n in range(8)), [5, 2, 1]]},
        {"suppress_tokens": [0, 4, 99]},
        {"begin_suppress_tokens": [0, 1, 2, 3, 4, 5]},
        {"begin_suppress_tokens": [0, 1, 2, 3, 4, 5], "forced_bos_token_id": 4},
        {"min_length": 9, "suppress_tokens": [7]},
        {"min_new_tokens": 4, "min_length": 9, "suppress_tokens": [7]},
        {"forced_eos_token_id": 5, "max_length": 7},
        {"max_new_tokens": 2},
    ],
    ids=lambda stated: " ".join(stated),
)
def test_a_rule_is_applied_as_transformers_applies_it(model, tmp_path, stated):
    write_json(tmp_path / "generation_config.json", stated)
    found = generation_settings.read(tmp_path).rules
    expected = [theirs(model, prompt, stated) for prompt in PROMPTS]
    assert [ours(model, prompt, found) for prompt in PROMPTS] == expected
    first, *_ = stated
    without = {name: value for name, value in stated.items() if name != first}
    assert expected != [theirs(model, prompt, without) for prompt in PROMPTS]
