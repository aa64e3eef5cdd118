"""Samples for the suite's pretrained encoders: Python's language reference, in full rows."""

from pydoc_data.topics import topics

import numpy as np
from transformers import AutoTokenizer

BATCHES, ROWS, LENGTH = 4, 32, 128


def load_data():
    """MiniLM and BERT-base share this vocabulary."""
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ids = tokenizer(" ".join(topics.values()), add_special_tokens=False, verbose=False).input_ids
    texts = np.reshape(ids[: BATCHES * ROWS * (LENGTH - 2)], (BATCHES, ROWS, -1))
    ends = (0, 0), (tokenizer.cls_token_id, tokenizer.sep_token_id)
    for text in texts:
        rows = np.pad(text, [(0, 0), (1, 1)], constant_values=ends)
        yield {"input_ids": rows, "attention_mask": np.ones_like(rows)}
