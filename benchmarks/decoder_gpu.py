"""On a GPU: real generation with llama.py's decoders, beside PyTorch and the sweep's own figure.

python benchmarks/decoder_gpu.py FOLDER small|batch|billion [flags of `tune sweep`]
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llama
import numpy as np
import torch
from common import print_table
from decoding import (
    bundle_of,
    gpu_to_ourselves,
    mixed_prompts,
    reported_seconds,
    seconds_of,
)
from torch_llama import StaticLlama

import routetune

# The shape, the prompt's tokens, the new ones, and the prompts at once.
CASES = {
    "small": (llama.SMALL, 128, 128, 1),
    "batch": (llama.SMALL, 128, 128, 16),
    "billion": (llama.BILLION, 1024, 256, 1),
}


def read_bytes_per_s():
    """How fast this GPU reads its memory, by PyTorch's sum of 4 GiB."""
    values = torch.ones(1 << 30, device="cuda")
    return values.nbytes / seconds_of({"sum": lambda: values.sum().item()})["sum"]


def step_bytes(model, cached):
    """What a step must read in 16 bits: the weights but the embeddings, and the cache."""
    shape = model.blocks[0].shape
    weights = sum(each.numel() for each in model.parameters()) - model.words.weight.numel()
    return 2 * (weights + 2 * shape.layers * shape.cache_heads * shape.depth * cached)


def alone(engine, winner, peer, prompt, new):
    ours = engine.generate(prompt, max_new_tokens=new)
    same = np.equal(ours, peer.generate(prompt, new)).cumprod().sum()
    print(f"The first {same} of {new} tokens are PyTorch's too.", flush=True)
    sampling = {"temperature": 0.8, "top_k": 40, "top_p": 0.9}
    calls = {
        "generate": lambda: engine.generate(prompt, max_new_tokens=new),
        "generate, sampled": lambda: engine.generate(prompt, max_new_tokens=new, **sampling),
        "PyTorch": lambda: peer.generate(prompt, new),
    }
    firsts = {
        "generate": lambda: engine.generate(prompt, max_new_tokens=1),
        "PyTorch": lambda: peer.generate(prompt, 1),
    }
    with gpu_to_ourselves():
        seconds, first_seconds, bandwidth = (
            seconds_of(calls),
            seconds_of(firsts),
            read_bytes_per_s(),
        )
    seconds["as the sweep reports"] = reported_seconds(winner, new)
    rows = [
        [name, f"{new / each:.0f}", f"{seconds['PyTorch'] / each:.2f}"]
        for name, each in seconds.items()
    ]
    print_table(["One prompt, with its prefill", "Tokens a second", "Against PyTorch"], rows)
    for name, first in first_seconds.items():
        step = (seconds[name] - first) / (new - 1)
        share = step_bytes(peer.model, len(prompt) + new // 2) / step / bandwidth
        print(
            f"{name}: first token in {1000 * first:.2f} ms, then a step in {1e6 * step:.0f} us, "
            f"which is {share:.0%} of {bandwidth / 1e12:.2f} TB/s in 16 bits.",
            flush=True,
        )


def together(engine, winner, prompt, new, count):
    calls = {
        "one": lambda: engine.generate(prompt, max_new_tokens=new),
        "mixed": lambda: engine.generate(mixed_prompts(prompt, count), max_new_tokens=new),
        "equal": lambda: engine.generate([prompt] * count, max_new_tokens=new),
    }
    for call in calls.values():
        call()
    with gpu_to_ourselves():  # Not interleaved, since each would drop the other's CUDA graph.
        seconds = {name: seconds_of({name: call})[name] for name, call in calls.items()}
    rows = [
        ["1", f"{new / seconds['one']:.0f}"],
        [f"{count} of mixed lengths", f"{count * new / seconds['mixed']:.0f}"],
        [f"{count} of the tuned length", f"{count * new / seconds['equal']:.0f}"],
    ]
    reported = winner["first_token_ms"] / 1000 + count * (new - 1) / winner["tokens_per_s"]
    rows.append(["the same, as the sweep reports", f"{count * new / reported:.0f}"])
    print_table(["Prompts at once", "Tokens a second"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the model and its work folder")
    parser.add_argument("case", choices=CASES)
    arguments, sweep_flags = parser.parse_known_args()
    shape, length, new, count = CASES[arguments.case]
    path = arguments.folder / arguments.case / "llama.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    model = llama.export(path, shape)
    print(f"{arguments.case} is exported.", flush=True)
    options = {"prompt_tokens": length, "new_tokens": new, "max_context": length + new + 1}
    options["dim"] = f"batch_size=1,{count},{count}"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with ThreadPoolExecutor() as pool:
        making = pool.submit(bundle_of, path, arguments.case, *flags, *sweep_flags)
        if count == 1:
            peer = StaticLlama(model, length + new)
            peer.record()
            print("PyTorch's step is compiled.", flush=True)
    bundle, winner = making.result()
    prompt = np.random.default_rng(0).integers(shape.vocabulary, size=length).tolist()
    with routetune.load(bundle) as engine:
        if count == 1:
            alone(engine, winner, peer, prompt, new)
        else:
            together(engine, winner, prompt, new, count)


if __name__ == "__main__":
    main()
