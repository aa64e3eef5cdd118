"""Tiny text and image models, with the processors' files that Transformers would write."""

import json

import numpy as np

from support import models

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "cat", "dog", "sat", "ran", "on", "mat", "a"]
TABLE = models.normal(len(WORDS), 6)
COLOURS = {"red": (250, 10, 10), "green": (10, 250, 10), "blue": (10, 10, 250)}
TINY = {
    "vocab_size": len(WORDS),
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.5,
}
"""The configuration of a Transformers model over those words."""


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def tokenizer(folder, **configuration):
    """BERT's kind. As published ones do, its file holds a padding that nobody wants."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    special = [{"id": n, "content": w, "special": True, **flags} for n, w in enumerate(WORDS[:4])]
    cleaning = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    padding = {"direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    write_json(
        folder / "tokenizer.json",
        {
            "version": "1.0",
            "padding": {"strategy": {"Fixed": 20}, "pad_to_multiple_of": None, **padding},
            "added_tokens": special,
            "normalizer": {"type": "BertNormalizer", "lowercase": True, **cleaning},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
            "model": {
                "type": "WordPiece",
                "unk_token": "[UNK]",
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
                "vocab": {word: number for number, word in enumerate(WORDS)},
            },
        },
    )
    stated = {"pad_token": "[PAD]", "model_max_length": 12, **configuration}
    write_json(folder / "tokenizer_config.json", stated)
    return folder


def text_model(folder, batch="batch", length="sequence"):
    """It returns each token's row of TABLE."""
    tokenizer(folder)
    shape = f"{batch},{length}"
    model = models.build(
        f"(int64[{shape}] input_ids, int64[{shape}] attention_mask)"
        f" => (float[{shape},6] last_hidden_state)",
        """rows = Gather(table, input_ids)
           mask = Cast<to=1>(attention_mask)
           column = Unsqueeze(mask, last)
           last_hidden_state = Mul(rows, column)""",
        table=TABLE,
        last=[2],
    )
    return models.save(model, folder / "model.onnx")


def embedding(text):
    """What `text_model` makes of a text of known words, averaged."""
    return TABLE[[2, *map(WORDS.index, text.split()), 3]].mean(axis=0)


def image_model(folder, classes=tuple(COLOURS)):
    """It says which of red, green and blue an image has most of."""
    steps = {"size": 8, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    write_json(folder / "preprocessor_config.json", steps)
    write_json(folder / "config.json", {"id2label": dict(enumerate(classes))})
    model = models.build(
        "(float[batch,3,8,8] pixel_values) => (float[batch,3] logits)",
        "logits = ReduceMean<axes=[2,3], keepdims=0>(pixel_values)",
    )
    return models.save(model, folder / "model.onnx")


def photo(path, colour):
    from PIL import Image

    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((10, 14, 3), COLOURS[colour], np.uint8)).save(path)
