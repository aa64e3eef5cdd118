"""Tiny speech and encoder-decoder checkpoints, from raw data to text. They need PyTorch."""

from pathlib import Path

import pytest

import routetune
from support import parts, raw_data

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
TOKENS = {"vocab_size": parts.SIZE, "pad_token_id": 0, "eos_token_id": parts.END}
SOUND = parts.tones("the cat sat")


@pytest.fixture(autouse=True)
def in_this_process(tmp_path, monkeypatch):
    """A worker would import PyTorch again for each test."""
    monkeypatch.setattr("routetune.session.resolving.run_here", lambda job, settings: job.run())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    parts.clip(tmp_path / "clips" / "1.wav", SOUND)
    torch.manual_seed(0)


def bundled(inputs):
    routetune.sweep("saved", inputs=inputs, score="wer", device="cpu", max_trials=1, jobs=1)
    return routetune.load(routetune.export(output="model.bundle", format="bundle"))


def spelled(tokens):
    return " ".join(raw_data.WORDS[token] for token in tokens.tolist() if token > parts.END)


def test_whisper_transcribes_as_its_library_does(tmp_path):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    configuration = transformers.WhisperConfig(
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
        **TOKENS,
        d_model=16,
        max_source_positions=50,
        max_target_positions=12,
        decoder_start_token_id=2,
        bos_token_id=2,
        begin_suppress_tokens=None,
        init_std=0.5,
    )
    model = transformers.WhisperForConditionalGeneration(configuration).eval()
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=2,
        eos_token_id=parts.END,
        max_length=12,
        no_timestamps_token_id=parts.SIZE - 1,
        is_multilingual=False,
        suppress_tokens=[0, 1, 2, 11],
        begin_suppress_tokens=[parts.END],
    )
    model.save_pretrained("saved")
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    extractor.save_pretrained("saved")
    raw_data.tokenizer(tmp_path / "saved", tokenizer_class="PreTrainedTokenizerFast")
    features = extractor(SOUND, sampling_rate=parts.RATE, return_tensors="pt")
    expected = spelled(model.generate(**features)[0])
    with bundled("clips") as engine:
        assert engine.transcribe("clips/1.wav") == expected != ""
        clips = [SOUND, SOUND[::-1], parts.tones("dog - on")]
        assert engine.info.parts["decoder"].takes_batches
        assert engine.transcribe(clips) == [engine.transcribe(each) for each in clips]


def test_t5_generates_as_its_library_does(tmp_path):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    configuration = transformers.T5Config(
        **sizes, **TOKENS, decoder_start_token_id=0, initializer_factor=3.0
    )
    model = transformers.T5ForConditionalGeneration(configuration).eval()
    model.generation_config.suppress_tokens = [0, 1, 2, parts.END]
    model.save_pretrained("saved")
    raw_data.tokenizer(tmp_path / "saved", tokenizer_class="PreTrainedTokenizerFast")
    Path("texts.txt").write_text("the cat\na dog ran")
    expected = model.generate(torch.tensor([[2, 4, 5, 3]]), max_new_tokens=6)[0]
    with bundled("texts.txt") as engine:
        assert engine.generate("the cat", max_new_tokens=6) == spelled(expected) != ""
        prompts = [[2, 4, 5, 3], [7], [6, 8, 9] * 4]
        alone = [model.generate(torch.tensor([each]), max_new_tokens=6)[0, 1:] for each in prompts]
        assert engine.info.parts["decoder"].takes_batches
        assert engine.generate(prompts, max_new_tokens=6) == [each.tolist() for each in alone]
    with routetune.load("model.bundle") as engine:  # As on a GPU, which pads each source.
        encoder, lengths = engine._task.program["encoder"], set()
        infer, encoder.is_on_host = encoder.infer, False
        encoder.infer = lambda given: lengths.add(given["input_ids"].size) or infer(given)
        assert engine.generate(prompts, max_new_tokens=6) == [each.tolist() for each in alone]
        assert lengths == {engine._task.room_for_prompt()}


def test_wav2vec2_transcribes_as_its_library_does(tmp_path):
    configuration = transformers.Wav2Vec2Config(
        vocab_size=4,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        conv_dim=[8, 8],
        conv_kernel=[40, 20],
        conv_stride=[20, 20],
        num_conv_pos_embeddings=4,
        initializer_range=0.5,
    )
    model = transformers.Wav2Vec2ForCTC(configuration).eval()
    model.save_pretrained("saved")
    extractor = transformers.Wav2Vec2FeatureExtractor()
    extractor.save_pretrained("saved")
    raw_data.write_json(tmp_path / "saved/vocab.json", {"<pad>": 0, "|": 1, "A": 2, "B": 3})
    tokenizer = transformers.Wav2Vec2CTCTokenizer("saved/vocab.json")
    logits = model(**extractor(SOUND, sampling_rate=parts.RATE, return_tensors="pt")).logits
    with bundled("clips") as engine:
        heard = engine.transcribe(SOUND).split()
        assert heard == tokenizer.decode(logits[0].argmax(-1)).split() != []
