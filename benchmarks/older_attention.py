"""What a text encoder's CPU engine would lose with the attention that ONNX Runtime 1.22 has.

    python older_attention.py model.bundle

Each Attention of opset 23 becomes ONNX Runtime's own MultiHeadAttention, and nothing else changes.
The two run in random order on one thread, and the figure is the ratio of their CPU times.
"""

import random
import sys
import time
import zipfile

import numpy as np
import onnx
import onnxruntime as ort

ROUNDS = {(1, 16): 100, (8, 24): 60, (2, 128): 30}


def with_older_attention(engine):
    model = onnx.load_from_string(engine)
    found = [node for node in model.graph.node if (node.domain, node.op_type) == ("", "Attention")]
    assert found, "Its route lacks whole_attention."
    for node in found:
        stated = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        inputs = [*node.input[:3], "", "", *node.input[3:]]  # The mask is its sixth.
        own = {"domain": "com.microsoft", "num_heads": stated["q_num_heads"]}
        node.CopyFrom(
            onnx.helper.make_node(
                "MultiHeadAttention", inputs, node.output, scale=stated["scale"], **own
            )
        )
    return model.SerializeToString()


def opened(engine):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(engine, options, providers=["CPUExecutionProvider"])


def compare(sessions, shape, rounds):
    inputs = {each.name: np.zeros(shape, np.int64) for each in sessions[0].get_inputs()}
    inputs["input_ids"] = np.random.default_rng(0).integers(1000, 9000, shape)
    inputs["attention_mask"] += 1
    np.testing.assert_allclose(*(each.run(None, inputs)[0] for each in sessions), atol=0.01)
    times_s = np.zeros((rounds, 2))
    for row in times_s:
        for side in random.sample(range(2), 2):
            began = time.thread_time()
            sessions[side].run(None, inputs)
            row[side] = time.thread_time() - began
    low, ratio, high = np.percentile(times_s[:, 1] / times_s[:, 0], [25, 50, 75])
    print(f"{shape[0]} x {shape[1]} tokens: {ratio:.3f} (quartiles {low:.3f} and {high:.3f})")


if __name__ == "__main__":
    with zipfile.ZipFile(sys.argv[1]) as bundle:
        engine = bundle.read("engine")
    both = [opened(engine), opened(with_older_attention(engine))]
    for shape, rounds in ROUNDS.items():
        compare(both, shape, rounds)
