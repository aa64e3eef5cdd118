"""On a GPU: real generation with llama.py's decoder, beside PyTorch and the sweep's own figure."""

import argparse
import cProfile
import pstats
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
import numpy as np
from common import print_table
from decoding import bundle_of, mixed_prompts, reported_seconds, seconds_of
from torch_llama import StaticLlama

import routetune
from routetune.evaluators.model.steps import Steps

TOKENS = 128
LENGTHS = ("--prompt-tokens", TOKENS, "--new-tokens", TOKENS, "--max-context", 2 * TOKENS + 1)
PROMPT = np.random.default_rng(0).integers(32000, size=TOKENS).tolist()


def through_run(engine, count):
    """A caller's own loop, which takes the cache to the host and back at each step."""
    steps, ids, cache = Steps.of(engine._info), np.array([PROMPT]), None
    for _ in range(count):
        outputs = engine.run(steps.inputs(ids, cache))
        ids, cache = outputs["logits"][:, -1:].argmax(-1), steps.next_cache(outputs)


def print_profile(call):
    """Time spent waiting for the GPU shows under `gpu.call`."""
    with cProfile.Profile() as profile:
        call()
    pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(22)


def alone(bundle, winner, peer, profile):
    with routetune.load(bundle) as engine:
        ours = engine.generate(PROMPT, max_new_tokens=TOKENS)
        same = np.equal(ours, peer.generate(PROMPT, TOKENS)).cumprod().sum()
        print(f"The first {same} of {TOKENS} tokens are PyTorch's too.", flush=True)
        sampling = {"temperature": 0.8, "top_k": 40}
        seconds = seconds_of(
            {
                "generate": lambda: engine.generate(PROMPT, max_new_tokens=TOKENS),
                "sampled": lambda: engine.generate(PROMPT, max_new_tokens=TOKENS, **sampling),
                "PyTorch": lambda: peer.generate(PROMPT, TOKENS),
            }
        )
        seconds["as the sweep reports"] = reported_seconds(winner, TOKENS)
        rows = [[name, f"{TOKENS / each:.0f}"] for name, each in seconds.items()]
        print_table(["One prompt, with its prefill", "Tokens a second"], rows)
        if profile:
            print_profile(lambda: engine.generate(PROMPT, max_new_tokens=TOKENS))
        (each,) = seconds_of({"run": lambda: through_run(engine, 8)}).values()
        print(f"A loop over `run` takes {1000 * each / 8:.2f} ms a call.", flush=True)


def together(bundle):
    prompts = mixed_prompts(PROMPT)
    with routetune.load(bundle) as engine:
        seconds = seconds_of(
            {
                1: lambda: engine.generate(PROMPT, max_new_tokens=TOKENS),
                len(prompts): lambda: engine.generate(prompts, max_new_tokens=TOKENS),
            }
        )
    rows = [[count, f"{count * TOKENS / each:.0f}"] for count, each in seconds.items()]
    print_table(["Prompts at once", "Tokens a second"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the model and work folders")
    parser.add_argument("--routes", default="precision=fp16 matvec=on", help="for one prompt")
    parser.add_argument("--batch-routes", default="precision=fp16", help="for sixteen")
    parser.add_argument("--profile", action="store_true", help="show where the host's time goes")
    arguments = parser.parse_args()
    models.export_all(["llama"], arguments.folder)
    model = arguments.folder / "llama.onnx"
    batched = ("--routes", arguments.batch_routes, "--dim", "batch_size=1,16,16")
    with ThreadPoolExecutor() as pool:
        one = pool.submit(bundle_of, model, "one", *LENGTHS, "--routes", arguments.routes)
        many = pool.submit(bundle_of, model, "many", *LENGTHS, *batched)
        peer = StaticLlama(2 * TOKENS)
        peer.record()
    alone(*one.result(), peer, arguments.profile)
    together(many.result()[0])


if __name__ == "__main__":
    main()
