"""On the CPU: real generation with an exported decoder, beside plain ONNX Runtime loops.

optimum-cli export onnx -m distilbert/distilgpt2 --task text-generation-with-past FOLDER
python benchmarks/decoder_cpu.py FOLDER/model.onnx [--gguf q8_0.gguf] [--routes EXPRESSION]

With --gguf, llama.cpp's `llama-bench` must be on the PATH.
"""

import argparse
import json
import logging
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from common import print_table
from decoding import bundle_of, reported_seconds, seconds_of
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import routetune

TOKENS = 32
PROMPT = list(range(100, 100 + TOKENS))


def plain_loop(session):
    pasts = [each for each in session.get_inputs() if each.name.startswith("past")]
    cache = [np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32) for each in pasts]
    tokens, cached = list(PROMPT), 0
    for _ in range(TOKENS):
        inputs = {
            "input_ids": np.array([tokens[cached:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(cached, len(tokens))[None],
            **{each.name: value for each, value in zip(pasts, cache, strict=True)},
        }
        logits, *cache = session.run(None, inputs)
        cached = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(PROMPT) :]


def quantized(model):
    """By ONNX Runtime's own 8-bit quantizer, at its fast accuracy level."""
    logging.disable(logging.INFO)  # It lists every node.
    with tempfile.TemporaryDirectory() as folder:  # Folding lets it see a tied output layer.
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = f"{folder}/folded.onnx"
        ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        folded = onnx.load(options.optimized_model_filepath)
    quantizer = MatMulNBitsQuantizer(
        folded, bits=8, block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    return quantizer.model.model.SerializeToString()


def llama_cpp_seconds(gguf):
    """By its own benchmark, which feeds random tokens and chooses none."""
    lengths = ["-p", "0", "-n", "0", "-pg", f"{TOKENS},{TOKENS - 1}"]
    command = ["llama-bench", "-m", gguf, *lengths, "-t", str(os.cpu_count()), "-o", "json"]
    (result,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return np.median(result["samples_ns"]) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--gguf", help="the same model, converted for llama.cpp")
    arguments, sweep_flags = parser.parse_known_args()
    lengths = ("--prompt-tokens", TOKENS, "--new-tokens", TOKENS)
    flags = ("--device", "cpu", *lengths, *sweep_flags)
    bundle, winner = bundle_of(arguments.model, "cpu", *flags)
    plain, in_8_bits = (
        ort.InferenceSession(each, providers=["CPUExecutionProvider"])
        for each in (arguments.model, quantized(arguments.model))
    )
    options = {"max_new_tokens": TOKENS, "stop": []}
    with routetune.load(bundle) as engine:
        same = np.equal(engine.generate(PROMPT, **options), plain_loop(plain)).cumprod().sum()
        print(f"The first {same} of {TOKENS} tokens are the plain loop's too.")
        seconds = seconds_of(
            {
                "generate": lambda: engine.generate(PROMPT, **options),
                "plain loop": lambda: plain_loop(plain),
                "plain loop, MatMulNBits": lambda: plain_loop(in_8_bits),
            },
            pause_s=0.3,  # A plain session's threads spin on after a call, and slow the next.
        )
    if arguments.gguf:
        seconds["llama.cpp"] = llama_cpp_seconds(arguments.gguf)
    seconds["as the sweep reports"] = reported_seconds(winner, TOKENS)
    rows = [
        [name, f"{TOKENS / each:.1f}", f"{seconds['plain loop'] / each:.2f}"]
        for name, each in seconds.items()
    ]
    print_table(["With the prefill", "Tokens a second", "Against the plain loop"], rows)


if __name__ == "__main__":
    main()
