"""On a GPU: real generation from one default bundle of a seeded decoder, beside PyTorch.

python benchmarks/decoder_gpu.py FOLDER qwen|billion|tiny [flags of `tune sweep`]
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import print_table
from decoding import ROUNDS, bundle_of, gpu_to_ourselves, reported_seconds, seconds_of

import routetune
from routetune.evaluators.backends.interleaving import wall_ms

# The shape in llama.py, the prompt's tokens, and the new ones.
CASES = {"qwen": ("QWEN", 128, 128), "billion": ("BILLION", 1024, 256), "tiny": ("TINY", 32, 32)}
PROMPTS = 32
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.9}
_generator = np.random.default_rng(0)


def fresh(length):
    """A prompt that was never sent, so that none of its pages can be reused."""
    return _generator.integers(1000, size=length).tolist()


def rates(engine, peers, length, new):
    """Seconds for one prompt and for many, each with its prefill."""
    calls = {}
    for count in (1, PROMPTS):
        lengths = [length * (n + 1) // count for n in range(count)]

        def call(generate, lengths=lengths, **options):
            return lambda: generate(list(map(fresh, lengths)), max_new_tokens=new, **options)

        calls[count, "greedy"] = call(engine.generate)
        calls[count, "sampled"] = call(engine.generate, **SAMPLING)
        if peer := peers.get(count):
            calls[count, "PyTorch"] = call(peer.generate)
            prompts = list(map(fresh, lengths))
            answers = (each.generate(prompts, max_new_tokens=new) for each in (engine, peer))
            same = np.equal(*answers).cumprod(axis=1).sum(axis=1)
            print(f"Of {new} tokens, the first {same.tolist()} are PyTorch's too.", flush=True)
    seconds = seconds_of(calls)
    rows = [
        [count, kind, f"{count * new / each:,.0f}", f"{each / seconds[count, 'greedy']:.2f}"]
        for (count, kind), each in seconds.items()
    ]
    print_table(["Prompts", "Call", "Tokens a second", "Greedy's rate over it"], rows)
    return seconds


def first_token_ms(engine, prompt):
    return wall_ms(lambda: engine.generate(prompt, max_new_tokens=1))


def second_turn(engine):
    """The first turn has 2,000 tokens. The second adds its answer, and 30 more."""
    firsts, seconds = [], []
    for _ in range(ROUNDS):
        firsts.append(first_token_ms(engine, prompt := fresh(2000)))
        answer = engine.generate(prompt, max_new_tokens=30)
        seconds.append(first_token_ms(engine, [*prompt, *answer, *fresh(30)]))
    first, second = np.median(firsts), np.median(seconds)
    return f"{second:.2f} ms over {first:.2f}", f"{second / first:.2f}"


def new_lengths(engine):
    """The worst of 30 lengths, in the first calls after `load`. Each repeat has other tokens."""
    lengths = np.random.default_rng(1).choice(range(1, 2000), 30, replace=False)
    times = np.array([[first_token_ms(engine, fresh(n)) for _ in range(4)] for n in lengths])
    first, repeated = times[:, 0], np.median(times[:, 1:], axis=1)
    worst = np.argmax(first / repeated)
    return f"{first[worst]:.2f} ms over {repeated[worst]:.2f}", f"{max(first / repeated):.2f}"


def measure(engine, peers, winner, length, new):
    rows = [["The slowest call at a new length, over that call repeated", *new_lengths(engine)]]
    rows.append(["A second turn's first token, over the first turn's", *second_turn(engine)])
    real, reported = rates(engine, peers, length, new)[1, "greedy"], reported_seconds(winner, new)
    figures = f"{new / reported:,.0f} tokens a second over {new / real:,.0f}"
    rows.append(["What the verdict reports, over the call", figures, f"{real / reported:.2f}"])
    print_table(["Measure", "Figures", "Ratio"], rows)


def main():
    import llama
    from torch_llama import StaticLlama

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the model and its work folder")
    parser.add_argument("case", choices=CASES)
    arguments, sweep_flags = parser.parse_known_args()
    shape, length, new = CASES[arguments.case]
    path = arguments.folder / arguments.case / "llama.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    model = llama.export(path, getattr(llama, shape))
    print(f"{arguments.case} is exported.", flush=True)
    flags = f"--prompt-tokens={length}", f"--new-tokens={new}", *sweep_flags
    with ThreadPoolExecutor() as pool:
        making = pool.submit(bundle_of, path, arguments.case, *flags)
        peers = {count: StaticLlama(model, count, length + new) for count in (1, PROMPTS)}
        for peer in peers.values():
            peer.record()
        print("PyTorch's steps are compiled.", flush=True)
    bundle, winner = making.result()
    with routetune.load(bundle) as engine, gpu_to_ourselves():
        measure(engine, peers, winner, length, new)


if __name__ == "__main__":
    main()
