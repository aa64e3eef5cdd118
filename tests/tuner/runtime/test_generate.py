"""`generate`, `stream` and `tune generate`, on bundles from real sweeps."""

import asyncio
import json
import threading

import numpy as np
import pytest
from click.testing import CliRunner

import routetune
from routetune.cli import main
from routetune.evaluators.model.reference import Reference
from support import cases, decoders, models
from support.decoders import greedy

CPU = {"backend": "onnxruntime", "device": "cpu"}
PROMPTS = [[5, 6, 7], [9], list(range(20, 50)), [3, 3, 3, 3, 3, 3]]
END = 95
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] * (messages | length > 1) ~ m.content }}{% endfor %}"
)


def bundled(folder, model, routes="fusion=all", **options):
    path = models.save(model, folder / "m.onnx")
    options = {"prompt_tokens": 4, "new_tokens": 4, "workdir": folder / "work"} | options
    result = routetune.sweep(path, routes, **options)
    output = folder / "m.bundle"
    return routetune.export(result, output=output, format="bundle", workdir=options["workdir"])


def write_tokenizer(path, tokens, decoding):
    model = {"type": "BPE", "vocab": {token: n for n, token in enumerate(tokens)}, "merges": []}
    cut = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    document = {"version": "1.0", "added_tokens": [], "truncation": cut, "decoder": decoding}
    path.write_text(json.dumps(document | {"model": model}))
    return path


def as_text(tokens):
    return "".join(chr(32 + token) for token in tokens if token != END)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    write_tokenizer(folder / "tokenizer.json", map(chr, range(32, 128)), {"type": "Fuse"})
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": END}))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return bundled(folder, decoders.grouped_query(), **CPU)


@pytest.fixture(scope="module")
def engine(bundle):
    with routetune.load(bundle) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def reference(bundle):
    return Reference(bundle.with_suffix(".onnx"))


def test_greedy_tokens_are_the_reference_s_alone_and_in_a_batch(engine, reference):
    expected = [greedy(reference, prompt, 20) for prompt in PROMPTS]
    options = {"max_new_tokens": 20, "stop": []}
    assert len({*expected[0]}) > 5
    assert [engine.generate(prompt, **options) for prompt in PROMPTS] == expected
    assert engine.generate(PROMPTS * 5, **options) == expected * 5
    assert list(engine.stream(np.array(PROMPTS[0]), **options)) == expected[0]
    pairs = list(engine.stream(PROMPTS, **options))
    assert [[token for own, token in pairs if own == n] for n in range(4)] == expected


def test_the_context_is_the_model_s_own(engine, reference):
    for prompt in ([1], [2] * 79):
        assert engine.generate(prompt, stop=[]) == greedy(reference, prompt, 80 - len(prompt))
    assert engine.generate([1], max_new_tokens=0) == []


def test_stops(engine, reference):
    answer = greedy(reference, [5, 6, 7], 12)
    assert engine.generate([5, 6, 7], stop=answer[4]) == answer[: answer.index(answer[4]) + 1]
    text, stop = as_text(answer), as_text(answer[6:9])
    assert engine.generate(as_text([5, 6, 7]), stop=stop) == text[: text.index(stop)]
    answers = engine.generate([[token] for token in range(16)], stop=[])
    prompt, whole = next(([n], each) for n, each in enumerate(answers) if END in each)
    assert engine.generate(prompt) == whole[: whole.index(END) + 1]
    assert engine.generate(as_text(prompt)) == as_text(whole[: whole.index(END)])


def test_a_seed_gives_the_same_answer_alone_and_in_a_batch(engine):
    options = {"max_new_tokens": 12, "temperature": 1.5, "top_k": 20, "top_p": 0.95}
    alone = [engine.generate(prompt, seed=1, **options) for prompt in PROMPTS]
    assert engine.generate(PROMPTS, seed=1, **options) == alone
    assert engine.generate(PROMPTS, seed=2, **options) != alone


def test_threads_and_open_streams_share_the_engine(engine, reference):
    options = {"max_new_tokens": 30, "stop": []}
    paused, dropped = (engine.stream(PROMPTS[0], **options) for _ in range(2))
    first = next(paused)
    next(dropped)
    dropped.close()
    answers = {}
    threads = [
        threading.Thread(
            target=lambda n=n: answers.update({n: engine.generate([n] * n, **options)})
        )
        for n in range(1, 7)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert answers == {n: greedy(reference, [n] * n, 30) for n in range(1, 7)}
    assert [first, *paused] == greedy(reference, PROMPTS[0], 30)


def test_a_reply_counts_its_tokens_and_says_why_it_ended(engine, reference):
    messages = [{"role": "system", "content": "Hi"}, {"role": "user", "content": "why"}]
    answer = greedy(reference, [ord(letter) - 32 for letter in "sHiuwhy"], 9)
    reply = engine.chat(messages, max_new_tokens=9, stop=[])
    assert (reply.text, reply.finish_reason) == (as_text(answer), "length")
    assert (reply.prompt_tokens, reply.new_tokens) == (7, 9)
    streamed = engine.chat(messages, stream=True, max_new_tokens=9, stop=[])
    assert streamed.finish_reason is None and "".join(streamed) == streamed.text == reply.text
    first = answer.index(answer[8])
    for stop in (answer[8], as_text(answer[8:])):
        reply = engine.complete("sHiuwhy", max_new_tokens=first + 1, stop=stop)
        assert (reply.text, reply.finish_reason) == (as_text(answer[:first]), "stop")
        assert reply.new_tokens == first + 1
    assert engine.chat(messages, max_new_tokens=0).finish_reason == "length"


def test_penalties_and_logprobs_follow_their_definitions(engine, reference):
    penalties = {"repetition_penalty": 1.3, "presence_penalty": -1.5, "frequency_penalty": 0.7}
    reply = engine.generate([5, 6], max_new_tokens=30, stop=[], logprobs=3, **penalties)
    assert reply.tokens != greedy(reference, [5, 6], 30) and len({*reply.tokens}) < 30
    for place, found in enumerate(reply.logprobs):
        said = reply.tokens[:place]
        logits = decoders.uncached_logits(reference, [5, 6, *said])
        logprobs = logits - np.log(np.exp(logits).sum())
        for token in {5, 6, *said}:
            logits[token] *= 1.3 if logits[token] < 0 else 1 / 1.3
            logits[token] -= 0.7 * said.count(token) - 1.5 * (token in said)
        assert found.token == reply.tokens[place] == logits.argmax()
        assert found.logprob == pytest.approx(logprobs[found.token], abs=1e-4)
        assert [each.token for each in found.top] == np.argsort(-logprobs)[:3].tolist()
    reply = engine.complete("a", max_new_tokens=5, logprobs=0)
    assert "".join(each.text for each in reply.logprobs) == reply.text


def test_an_event_loop_reads_many_replies_with_one_thread(engine, reference):
    async def joined(reply):
        return "".join([piece async for piece in reply])

    async def serve():
        threads = threading.active_count()
        options = {"stream": True, "max_new_tokens": 40, "stop": []}
        slow, gone, *rest = (engine.complete([n], **options) for n in range(40))
        first = await anext(slow)
        leaving = asyncio.ensure_future(gone)
        reading = asyncio.gather(*map(joined, rest))
        await asyncio.sleep(0)
        assert threading.active_count() <= threads + 2  # The last one may be ending.
        leaving.cancel()
        texts = await reading
        assert slow.request.is_finished and gone.finish_reason in ("cancelled", "length")
        return [first + await joined(slow), *texts]

    options = {"max_new_tokens": 40, "stop": []}
    expected = [engine.complete([n], **options).text for n in range(40) if n != 1]
    assert asyncio.run(serve()) == expected


def test_a_reply_that_is_closed_or_dropped_ends(engine):
    closed, dropped = (engine.complete([1], stream=True, stop=[]) for _ in range(2))
    next(closed), next(dropped)
    closed.close()
    request = dropped.request
    del dropped
    assert request.is_finished and closed.request.is_finished
    assert (list(closed), closed.finish_reason) == ([], "cancelled")


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ([1] * 70, {"max_new_tokens": 11}, "make 81.*takes 80.*--max-context"),
        ([1] * 80, {}, "--max-context"),
        ([], {}, "empty"),
        ([[1], ""], {}, "empty"),
        ([96], {}, "no token 96.*0 to 95"),
        ([-1], {}, "no token -1"),
        ([1.5], {}, "list of token ids"),
        (None, {}, "list of token ids"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_k": 0}, "top_k"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"seed": -1}, "seed"),
        ([1], {"stop": [""]}, "stop"),
        ([1], {"presence_penalty": 3}, "presence_penalty"),
        ([1], {"frequency_penalty": float("nan")}, "frequency_penalty"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty"),
        ([1], {"logprobs": True}, "logprobs"),
    ],
)
def test_bad_arguments_are_refused_before_any_token(engine, prompt, options, cause):
    with pytest.raises(routetune.InputError, match=cause):
        engine.stream(prompt, **options)


def test_a_closed_engine_ends_its_streams(bundle):
    with routetune.load(bundle) as engine:
        stream = engine.stream([1], stop=[])
        next(stream)
        awaited = engine.complete([1], stream=True)
    with pytest.raises((routetune.InputError, routetune.MachineError), match="closed"):
        asyncio.run(asyncio.wait_for(awaited, 10))
    with pytest.raises((routetune.InputError, routetune.MachineError), match="closed"):
        next(stream)


def test_the_command(bundle, engine):
    def tune(*arguments):
        return CliRunner().invoke(main, ["generate", str(bundle), *arguments, "--max-new-tokens=6"])

    ids = engine.generate([5, 6], max_new_tokens=6)
    assert tune("--ids", "[5, 6]").output == " ".join(map(str, ids)) + "\n"
    assert tune(as_text([5, 6])).output == as_text(ids) + "\n"
    assert json.loads(tune(as_text([5, 6]), "--json").output)["text"] == as_text(ids)
    too_long = ",".join(["5"] * 500)
    assert tune("--ids", too_long).exit_code == 2
    assert len(tune("--ids", too_long, "--truncate").output.split()) == 6
    refused = tune("--ids", "five")
    assert refused.exit_code == 2 and "no token id" in refused.output


def test_its_bundle_verifies(bundle):
    assert routetune.verify(bundle)["verified"]


def test_a_decoder_that_takes_no_padding_answers_one_prompt_at_a_time(tmp_path):
    with routetune.load(bundled(tmp_path, cases.decoder(), max_context=38, **CPU)) as engine:
        assert not engine.manifest["info"]["decoder"]["takes_padding"]
        reference = Reference(tmp_path / "m.onnx")
        expected = [greedy(reference, prompt, 8) for prompt in PROMPTS]
        assert engine.generate(PROMPTS, max_new_tokens=8) == expected
        with pytest.raises(routetune.InputError, match="no tokenizer.*token ids"):
            engine.generate("text")


def test_a_mask_that_counts_positions_is_rewritten_to_take_padding(tmp_path):
    with routetune.load(bundled(tmp_path, decoders.masked_by_position(), **CPU)) as engine:
        found = engine.manifest["info"]["decoder"]
        assert found["takes_padding"] and found["needs_slot_mask"]
        reference = Reference(tmp_path / "m.onnx")
        expected = [greedy(reference, prompt, 8) for prompt in PROMPTS]
        assert engine.generate(PROMPTS, max_new_tokens=8) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("dim", ["batch_size=1", "batch_size=1,1,4"])
def test_on_a_gpu(tmp_path, dim):
    routes = "tf32=off"
    bundle = bundled(tmp_path, decoders.grouped_query(), routes, device="cuda", dim=dim)
    reference = Reference(tmp_path / "m.onnx")
    with routetune.load(bundle) as engine:
        answers = engine.generate(PROMPTS, max_new_tokens=40)
        answers += [engine.generate(PROMPTS[0], max_new_tokens=70)]
        answers += [engine.generate(PROMPTS[1], max_new_tokens=9, temperature=1, top_k=1)]
    for prompt, answer in zip(PROMPTS + PROMPTS, answers, strict=False):
        for place, token in enumerate(answer):  # The default route, with TF32, may have won.
            logits = decoders.uncached_logits(reference, prompt + answer[:place])
            assert logits.max() - logits[token] < 0.05


def test_an_instruct_model_is_tuned_on_messages_and_answers_them(tmp_path):
    write_tokenizer(tmp_path / "tokenizer.json", map(chr, range(32, 128)), {"type": "Fuse"})
    stated = {"chat_template": "Q:{{ messages[0].content }};A:"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(stated))
    (tmp_path / "prompts.txt").write_text("why\nhow\n")
    options = {"inputs": tmp_path / "prompts.txt", "prompt_tokens": None, **CPU}
    bundle = bundled(tmp_path, decoders.grouped_query(), **options)
    reference = Reference(tmp_path / "m.onnx")
    with routetune.load(bundle) as engine:
        assert engine.manifest["info"]["profiles"][0]["opt"]["input_ids"] == [1, len("Q:why;A:")]
        for raw, text in ((False, "Q:who;A:"), (True, "who")):
            expected = greedy(reference, [ord(letter) - 32 for letter in text], 6)
            assert engine.generate("who", max_new_tokens=6, raw=raw) == as_text(expected)
