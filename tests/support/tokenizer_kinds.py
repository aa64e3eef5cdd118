"""A small tokenizer of each kind that real models have, with special tokens as they have them."""

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

KINDS = ("byte_level", "byte_fallback", "unigram", "word_piece")
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
_LETTERS = [*"abcdefghijklmnopqrstuvwxyz<>/|_.,'\né日"]


def save(kind, folder):
    """Write its tokenizer.json into the folder, and return the library's own object."""
    tokenizer = _MAKERS[kind]()
    tokenizer.add_special_tokens(SPECIAL)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def _numbered(tokens):
    return {token: number for number, token in enumerate([*SPECIAL, *tokens])}


def _framed(tokenizer, template):
    ends = [("<s>", 1), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=ends)
    return tokenizer


def _byte_level():
    """As GPT-2's. Its merges join the end of one character to the start of the next."""
    merges = [("Ġ", "a"), ("¥", "æ"), ("©", "Ġ")]
    vocabulary = _numbered([*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)])
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _byte_fallback():
    """As Llama 2's."""
    vocabulary = _numbered([*(f"<0x{byte:02X}>" for byte in range(256)), "▁", *_LETTERS, "▁a"])
    tokenizer = Tokenizer(
        models.BPE(vocabulary, [("▁", "a")], unk_token="<unk>", byte_fallback=True)
    )
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    return _framed(tokenizer, "<s> $A")


def _unigram():
    """As T5's, whose special tokens are its likeliest pieces."""
    pieces = [(name, 0.0) for name in SPECIAL] + [(each, -5.0) for each in ("▁", "▁a", *_LETTERS)]
    tokenizer = Tokenizer(models.Unigram(pieces, 0))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return _framed(tokenizer, "$A </s>")


def _word_piece():
    """As BERT's."""
    vocabulary = _numbered([*_LETTERS, *(f"##{letter}" for letter in _LETTERS)])
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return _framed(tokenizer, "<s> $A </s>")


_MAKERS = dict(zip(KINDS, (_byte_level, _byte_fallback, _unigram, _word_piece), strict=True))
