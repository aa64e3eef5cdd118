"""A small tokenizer of each kind that real models have, with special tokens as they have them."""

import json

from tokenizers import Tokenizer

KINDS = ("byte_level", "byte_fallback", "unigram", "word_piece")
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
_LETTERS = [*"abcdefghijklmnopqrstuvwxyz<>/|_.,'\né日"]
# The characters that stand for the 256 bytes.
_BYTES = [*map(chr, (*range(33, 127), *range(161, 173), *range(174, 324)))]


def save(kind, folder, ordinary=()):
    """Write its tokenizer.json into the folder, and return the library's own object.

    The `ordinary` tokens are added too, and are not marked special.
    """
    stated = {"version": "1.0", **_MAKERS[kind]()}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [*enumerate(SPECIAL), *enumerate(ordinary, len(stated["model"]["vocab"]))]
    stated["added_tokens"] = [
        {"id": number, "content": name, "special": name in SPECIAL, **flags}
        for number, name in added
    ]
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(text := json.dumps(stated))
    return Tokenizer.from_str(text)


def _step(kind, **settings):
    return {"type": kind, **settings}


def _numbered(tokens):
    return {token: number for number, token in enumerate([*SPECIAL, *tokens])}


def _framed(template):
    ends = {name: {"id": name, "ids": [SPECIAL.index(name)], "tokens": [name]} for name in SPECIAL}

    def pieces(names, segment):
        kinds = ("SpecialToken" if name in ends else "Sequence" for name in names)
        return [{k: {"id": name, "type_id": segment}} for k, name in zip(kinds, names, strict=True)]

    single, pair = pieces(template.split(), 0), pieces("A", 0) + pieces("B", 1)
    return _step("TemplateProcessing", single=single, pair=pair, special_tokens=ends)


def _byte_level():
    """As GPT-2's. Its merges join the end of one character to the start of the next."""
    merges = [("Ġ", "a"), ("¥", "æ"), ("©", "Ġ")]
    step = _step("ByteLevel", add_prefix_space=False, trim_offsets=True, use_regex=False)
    model = _step("BPE", vocab=_numbered([*_BYTES, *map("".join, merges)]), merges=merges)
    return {"model": model, "pre_tokenizer": step, "decoder": step}


def _byte_fallback():
    """As Llama 2's."""
    vocab = _numbered([*(f"<0x{byte:02X}>" for byte in range(256)), "▁", *_LETTERS, "▁a"])
    marking = [
        _step("Prepend", prepend="▁"),
        _step("Replace", pattern={"String": " "}, content="▁"),
    ]
    decoders = [
        _step("Replace", pattern={"String": "▁"}, content=" "),
        _step("ByteFallback"),
        _step("Fuse"),
        _step("Strip", content=" ", start=1, stop=0),
    ]
    model = _step("BPE", vocab=vocab, merges=[("▁", "a")], unk_token="<unk>", byte_fallback=True)
    return {
        "model": model,
        "normalizer": _step("Sequence", normalizers=marking),
        "decoder": _step("Sequence", decoders=decoders),
        "post_processor": _framed("<s> A"),
    }


def _unigram():
    """As T5's, whose special tokens are its likeliest pieces."""
    pieces = [(name, 0.0) for name in SPECIAL] + [(each, -5.0) for each in ("▁", "▁a", *_LETTERS)]
    step = _step("Metaspace", replacement="▁", prepend_scheme="always", split=True)
    return {
        "model": _step("Unigram", vocab=pieces, unk_id=0),
        "pre_tokenizer": step,
        "decoder": step,
        "post_processor": _framed("A </s>"),
    }


def _word_piece():
    """As BERT's."""
    vocab = _numbered([*_LETTERS, *(f"##{letter}" for letter in _LETTERS)])
    words = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    cleaning = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    return {
        "model": _step("WordPiece", vocab=vocab, unk_token="<unk>", **words),
        "normalizer": _step("BertNormalizer", lowercase=True, **cleaning),
        "pre_tokenizer": _step("BertPreTokenizer"),
        "decoder": _step("WordPiece", prefix="##", cleanup=True),
        "post_processor": _framed("<s> A </s>"),
    }


_MAKERS = dict(zip(KINDS, (_byte_level, _byte_fallback, _unigram, _word_piece), strict=True))
