"""Optimum's fp32 ONNX pipeline, for parts_cpu.py. It needs its own, older Transformers.

It reads a text or a clip's path on each line, and writes the answer and its time as JSON.
"""

import functools
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from optimum.exporters.onnx import main_export
from optimum.onnxruntime import ORTModelForSeq2SeqLM, ORTModelForSpeechSeq2Seq


def speech(folder):
    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder, provider="CPUExecutionProvider")
    processor = transformers.AutoProcessor.from_pretrained(folder)

    def answer(samples):
        features = processor(samples, sampling_rate=16_000, return_tensors="pt")
        # Left to detect the language, it would run its encoder twice.
        tokens = model.generate(**features, language="en", task="transcribe", num_beams=1)
        return processor.decode(tokens[0], skip_special_tokens=True)

    return answer


def text(folder):
    model = ORTModelForSeq2SeqLM.from_pretrained(folder, provider="CPUExecutionProvider")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def answer(prompt):
        inputs = tokenizer(prompt, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=511, num_beams=1)
        return tokenizer.decode(tokens[0], skip_special_tokens=True)

    return answer


def main(name, folder):
    is_speech = "whisper" in name
    if not Path(folder).is_dir():
        torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
        task = "automatic-speech-recognition" if is_speech else "text2text-generation"
        main_export(name, folder, task=f"{task}-with-past", do_validation=False)
    torch.set_num_threads(1)  # Or its threads would take cores from ONNX Runtime's.
    answer = speech(folder) if is_speech else text(folder)
    for line in sys.stdin:
        given = np.load(line.strip()) if is_speech else line.strip()
        started = time.perf_counter()
        said = answer(given)
        print("answer", json.dumps([said, time.perf_counter() - started]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
