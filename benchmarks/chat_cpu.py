"""On the CPU: a chat bundle's speed for one prompt and for many, with sampling, and on a next turn.

tune sweep hf:HuggingFaceTB/SmolLM2-135M-Instruct --inputs prompts.txt
tune export --format bundle -o model.bundle
python benchmarks/chat_cpu.py model.bundle
"""

import argparse
import random
import statistics
import time
from itertools import count

from common import print_table

import routetune

NEW_TOKENS = 64
LONG_TOKENS = 2000
SAMPLINGS = {
    "greedy": {},
    "temperature=1": {"temperature": 1},
    "temperature=0.8, top_k=40, top_p=0.9": {"temperature": 0.8, "top_k": 40, "top_p": 0.9},
}
_numbers = count(1000)


def question(sentences=1):
    """It begins as no earlier one did, so that only the template's start is reused."""
    facts = (f"Box {n} holds {7 * n % 31} red apples." for n in range(sentences))
    return f"Story {next(_numbers)}. {' '.join(facts)} Tell me a long story about them."


def shuffled():
    return random.sample(list(SAMPLINGS), len(SAMPLINGS))


def tokens_a_second(engine, prompts, options):
    texts = [question(1 + n % 4) for n in range(prompts)]
    started = time.perf_counter()
    engine.generate(texts, max_new_tokens=NEW_TOKENS, stop=[], **options)
    return prompts * NEW_TOKENS / (time.perf_counter() - started)


def first_token(engine, messages):
    """The seconds to a reply's first piece, and the reply."""
    started = time.perf_counter()
    reply = engine.chat(messages, stream=True, max_new_tokens=16)
    next(reply)
    return time.perf_counter() - started, reply.finish()


def two_turns(engine):
    def tokens(sentences):
        messages = [{"role": "user", "content": question(sentences)}]
        return engine.chat(messages, max_new_tokens=0).prompt_tokens

    sentences = next(n for n in count(0, 2) if tokens(n) >= LONG_TOKENS)
    messages = [{"role": "user", "content": question(sentences)}]
    first_s, first = first_token(engine, messages)
    messages += [
        {"role": "assistant", "content": first.text},
        {"role": "user", "content": "Now tell it again, in fewer words."},
    ]
    second_s, second = first_token(engine, messages)
    print(
        f"First token after {first.prompt_tokens:,} tokens: {first_s:.2f} s. On the next turn, "
        f"with {second.cached_tokens:,} of {second.prompt_tokens:,} reused: {second_s:.3f} s, or "
        f"{second_s / first_s:.3f} of it."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    rows = []
    with routetune.load(arguments.bundle) as engine:
        engine.warm_up()
        for prompts in (1, 16):
            rounds = [
                {name: tokens_a_second(engine, prompts, SAMPLINGS[name]) for name in shuffled()}
                for _ in range(arguments.rounds)
            ]
            for name in SAMPLINGS:
                rate = statistics.median(each[name] for each in rounds)
                ratio = statistics.median(each[name] / each["greedy"] for each in rounds)
                rows.append([str(prompts), name, f"{rate:.1f}", f"{ratio:.3f}"])
        print_table(["Prompts", "Tokens", "Tokens a second, with the prefill", "Over greedy"], rows)
        two_turns(engine)


if __name__ == "__main__":
    main()
