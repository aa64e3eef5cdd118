"""Chat and plain completions, with OpenAI's client. The bundle's own calls say what is right."""

import json

import openai
import pytest

from routetune import MachineError
from support.serving import paused, served, until

pytestmark = pytest.mark.slow
HELLO = [{"role": "system", "content": "be"}, {"role": "user", "content": "hi"}]
ASKED = {"model": "talker", "messages": HELLO, "temperature": 0, "max_tokens": 12}
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def server(talker):
    with served({"talker": talker}, queue=2, items=16) as client:
        yield client


@pytest.fixture
def chat(client):
    return lambda **options: client.chat.completions.create(**ASKED | options)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"temperature": 1.5, "top_p": 0.6, "seed": 3},
        {"temperature": 0, "presence_penalty": -2},
        {"temperature": 0, "frequency_penalty": -2},
    ],
)
def test_a_reply_is_the_bundles_own_whole_or_streamed(chat, talker, options):
    expected = talker.chat(HELLO, max_new_tokens=12, **options)
    whole = chat(**options)
    (choice,) = whole.choices
    assert (choice.message.role, choice.message.content) == ("assistant", expected.text)
    assert choice.finish_reason == expected.finish_reason
    assert whole.usage.prompt_tokens == len("s:be;u:hi;")
    assert whole.usage.completion_tokens == expected.new_tokens
    *chunks, last = chat(stream=True, stream_options={"include_usage": True}, **options)
    assert "".join(each.choices[0].delta.content for each in chunks) == expected.text
    assert [each.choices[0].finish_reason for each in chunks[-2:]] == [None, choice.finish_reason]
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


def test_tokens_share_a_chunk_once_they_come_faster_than_chunks_may(chat, talker, monkeypatch):
    monkeypatch.setattr("routetune.serving.openai.generating._CHUNKS_PER_S", 4)
    expected = talker.chat(HELLO, max_new_tokens=12)
    chunks = [each.choices[0] for each in chat(stream=True, logprobs=True)]
    assert len(chunks) < expected.new_tokens
    assert "".join(each.delta.content for each in chunks) == expected.text
    for each in chunks:
        assert "".join(token.token for token in each.logprobs.content) == each.delta.content


def test_choices_are_drawn_by_default_and_differ_under_one_seed(client, talker):
    asked = {"model": "talker", "messages": HELLO, "n": 3, "seed": 5, "max_completion_tokens": 12}
    expected = [talker.chat(HELLO, max_new_tokens=12, temperature=1, seed=n) for n in (5, 6, 7)]
    assert len({each.text for each in expected}) == 3
    with client.chat.completions.stream(**asked) as stream:
        streamed = list(stream) and stream.current_completion_snapshot
    for answer in (streamed, whole := client.chat.completions.create(**asked)):
        assert [each.message.content for each in answer.choices] == [e.text for e in expected]
        assert {each.message.role for each in answer.choices} == {"assistant"}
    assert whole.usage.prompt_tokens == expected[0].prompt_tokens


def test_a_reply_may_be_sent_back_as_the_client_holds_it(chat, talker):
    said = chat().choices[0].message
    parts = {"role": "user", "content": [{"type": "text", "text": "more"}]}
    plain = [*HELLO, {"role": "assistant", "content": said.content}, {**parts, "content": "more"}]
    defaults = {"tools": [], "logit_bias": {}, "stop": [], "store": False, "n": 1}
    answer = chat(messages=[*HELLO, said.model_dump(), parts], **defaults)
    assert answer.choices[0].message.content == talker.chat(plain, max_new_tokens=12).text


def test_a_conversation_that_is_too_long_is_cut_on_request(chat):
    long = [
        {"role": "user", "content": "a" * 5000},
        {"role": "assistant", "content": "b"},
        HELLO[1],
    ]
    assert chat(messages=long, extra_body={"truncate": True}).usage.prompt_tokens == len("u:hi;")


def test_a_stop_ends_it(chat):
    text = chat().choices[0].message.content
    (choice,) = chat(stop=text[4:6]).choices
    assert (choice.message.content, choice.finish_reason) == (text.partition(text[4:6])[0], "stop")


def test_log_probabilities_come_with_their_tokens(chat, talker):
    expected = talker.chat(HELLO, max_new_tokens=12, logprobs=2).logprobs
    chunks = chat(logprobs=True, top_logprobs=2, stream=True)
    streamed = [each for chunk in chunks for each in chunk.choices[0].logprobs.content]
    for found in (streamed, chat(logprobs=True, top_logprobs=2).choices[0].logprobs.content):
        assert [bytes(each.bytes).decode() for each in found] == [e.text for e in expected]
        assert [each.top_logprobs[1].token for each in found] == [e.top[1].text for e in expected]
        assert [e.logprob for e in found] == pytest.approx([e.logprob for e in expected], abs=1e-4)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_completion_continues_texts_or_token_ids_without_the_template(client, talker):
    expected = [talker.complete(text, max_new_tokens=16).text for text in ("ab", "c")]
    asked = {"model": "talker", "temperature": 0}
    for prompt in (["ab", "c"], [[65, 66], [67]]):
        answer = client.completions.create(prompt=prompt, **asked)
        assert [each.text for each in answer.choices] == expected
    chunks = [
        c.choices[0]
        for c in client.completions.create(prompt=[65, 66], stream=True, logprobs=1, **asked)
    ]
    assert "".join(each.text for each in chunks) == expected[0]
    assert [n for each in chunks for n in each.logprobs.text_offset] == list(range(16))
    first = chunks[0].logprobs
    assert first.top_logprobs[0] == {first.tokens[0]: first.token_logprobs[0]}
    with pytest.raises(openai.BadRequestError, match="'echo' is not supported"):
        client.completions.create(prompt="a", echo=True, **asked)


def with_part(**part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"response_format": {"type": "json_object"}}, "response_format.type"),
        ({"logit_bias": {"3": 1}}, "logit_bias"),
        ({"reasoning_effort": "low"}, "reasoning_effort"),
        ({"store": True}, "store"),
        ({"temperature": 3}, "temperature"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"max_completion_tokens": 5}, "max_tokens"),
        ({"stream_options": {"include_usage": True}}, "stream_options"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": "a", "name": "b"}]}, "messages[0].name"),
        ({"messages": [{"role": "user", "content": "a" * 5000}], "stream": True}, "messages"),
        (with_part(type="image_url", image_url={"url": "a.png"}), "messages[0].content[0].type"),
    ],
)
def test_what_cannot_be_honoured_is_named(chat, options, field):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(**options)
    assert caught.value.param == field


def test_choices_count_as_items(server):
    assert server.post("/v1/completions", prompt=["a"] * 6, n=3).status_code == 413


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_ends_its_replies(server, talker, monkeypatch, stream):
    replies, complete = [], type(talker._task).complete

    def remembered(*arguments, **options):
        replies.append(complete(*arguments, **options))
        return replies[-1]

    monkeypatch.setattr(type(talker._task), "complete", remembered)
    with paused(talker):
        with server.begin(CHAT, json.dumps(ASKED | {"stream": stream, "n": 2}).encode()):
            until(lambda: len(replies) == 2 and server.metric("queue_requests") == 1)
        until(lambda: server.metric("queue_requests") == 0)
        until(lambda: [each.finish_reason for each in replies] == ["cancelled"] * 2)


def test_a_stream_that_nobody_reads_frees_its_place_and_loses_nothing(server, talker):
    large = {"stream": True, "n": 8, "max_tokens": 50, "logprobs": True, "top_logprobs": 20}
    answered = server.metric("requests_total", route=CHAT, status="200")
    with server.begin(CHAT, json.dumps(ASKED | large).encode()) as reader:
        assert reader.recv(12) == b"HTTP/1.1 200"
        until(lambda: server.metric("queue_requests") == 0)
        assert server.metric("requests_total", route=CHAT, status="200") == answered
        content = reader.makefile("rb").read()
    assert content.count(b'"top_logprobs"') == 8 * talker.chat(HELLO, max_new_tokens=50).new_tokens
    assert b"data: [DONE]" in content[-30:]
    assert server.metric("requests_total", route=CHAT, status="200") == answered + 1


def test_a_fault_within_a_stream_reaches_the_client(chat, talker, monkeypatch):
    def fail(reply):
        raise MachineError("The GPU is lost.")

    monkeypatch.setattr("routetune.evaluators.tasks.generate.answers.Reply.take", fail)
    stream = chat(stream=True)
    with pytest.raises(openai.APIError, match="The GPU is lost"):
        list(stream)
