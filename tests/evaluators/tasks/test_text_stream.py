"""Streamed pieces, joined, are the text that decoding all at once gives."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routetune.evaluators.data.raw.tokenizing import Tokenizer
from routetune.evaluators.tasks.generate.text_stream import TextStream
from support import tokenizer_kinds

TEXTS = st.text(st.sampled_from([*"a b.'\né日本語ภา€🙂𠀀\N{REPLACEMENT CHARACTER}"]), max_size=12)


@pytest.fixture(scope="module", params=tokenizer_kinds.KINDS)
def pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return tokenizer_kinds.save(request.param, folder), Tokenizer(folder)


def streamed(tokenizer, prompt, answer, stops=()):
    stream = TextStream(tokenizer, prompt, stops)
    pieces = []
    for token in answer:
        if not stream.has_stopped:
            pieces.append(stream.add(token))
    return [*pieces, stream.end()]


@settings(max_examples=150)
@given(prompt=TEXTS, answer=TEXTS, cut=st.integers(0, 2))
def test_an_answer_in_any_script_follows_any_prompt(pair, prompt, answer, cut):
    library, ours = pair
    before, after = library.encode(prompt).ids, library.encode(answer).ids
    after = after[: len(after) - cut]  # It may end within a character.
    whole, known = library.decode(before + after), library.decode(before)
    expected = whole.removeprefix(known) if whole.startswith(known) else library.decode(after)
    assert "".join(streamed(ours, before, after)) == expected


@settings(max_examples=150)
@given(data=st.data())
def test_any_tokens_at_all_are_read_as_the_library_reads_them(pair, data):
    library, ours = pair
    tokens = data.draw(st.lists(st.integers(0, library.get_vocab_size() - 1), max_size=12))
    assert "".join(streamed(ours, [], tokens)) == library.decode(tokens)


def test_whole_characters_come_as_soon_as_they_are_certain_and_a_stop_does_not(tmp_path):
    library = tokenizer_kinds.save("byte_level", tmp_path)
    pieces = streamed(Tokenizer(tmp_path), [], library.encode("€bbcd").ids, ["bc"])
    assert pieces == ["", "", "€", "", "b", "", ""]


@pytest.mark.slow
@settings(max_examples=300)
@given(st.lists(st.sampled_from([" ", ".", "'", "n't", "n", "s", "ve", "ab"]), max_size=9))
def test_spaces_are_tidied_as_transformers_tidies_them(words):
    tidy = pytest.importorskip("transformers").PreTrainedTokenizerBase.clean_up_tokenization
    listed = SimpleNamespace(
        special_ids=(), byte_ids=(), decode=lambda tokens: "".join(words[each] for each in tokens)
    )
    stream = TextStream(listed, [], (), tidies=True)
    pieces = [*map(stream.add, range(len(words))), stream.end()]
    assert "".join(pieces) == tidy(None, "".join(words))
