"""Each setting of a processor is applied as its library applies it, or is refused by name."""

import numpy as np
import pytest
from PIL import Image

from routetune import InputError
from routetune.evaluators.data.raw import configuration, image_settings, pixels
from support import raw_data
from support.raw_data import write_json

START, EN, FR, TRANSLATE, TRANSCRIBE, PLAIN = range(6)
WHISPER = {
    "decoder_start_token_id": START,
    "lang_to_id": {"<|en|>": EN, "<|fr|>": FR},
    "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE},
    "no_timestamps_token_id": PLAIN,
}
WAV2VEC2 = {"feature_extractor_type": "Wav2Vec2FeatureExtractor"}


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"size": 230}, {"do_center_crop": False, "resample": 2}])
@pytest.mark.parametrize("kind", image_settings.KINDS)
def test_an_image_processor_has_the_defaults_of_its_class(tmp_path, kind, given):
    transformers = pytest.importorskip("transformers")
    if kind == "RTDetr" and "size" in given:  # It takes no lone number.
        given = {"size": {"height": 230, "width": 200}}
    name = f"{kind}ImageProcessor"
    write_json(tmp_path / "preprocessor_config.json", {"image_processor_type": name} | given)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(61, 90, 3), dtype="u1"))
    expected = getattr(transformers, name).from_pretrained(tmp_path)(image)["pixel_values"][0]
    found = pixels.prepare(image, configuration.read(tmp_path).image)
    np.testing.assert_allclose(found, expected, atol=0.04)


@pytest.mark.parametrize(
    ("stated", "prefix"),
    [
        ({}, (None,)),
        ({"language": "French"}, (FR, TRANSCRIBE)),
        ({"language": "<|fr|>", "task": "translate"}, (FR, TRANSLATE)),
        ({"task": "translate", "forced_decoder_ids": [[1, FR]]}, (None, TRANSLATE)),
        ({"forced_decoder_ids": [[1, None], [2, TRANSLATE]]}, (None, TRANSLATE)),
        ({"forced_decoder_ids": [[1, FR], [2, TRANSCRIBE], [3, PLAIN]]}, (FR, TRANSCRIBE)),
        ({"lang_to_id": None, "task_to_id": None, "forced_decoder_ids": [[1, PLAIN]]}, ()),
    ],
)
def test_whisper_is_told_what_its_files_say(tmp_path, stated, prefix):
    write_json(tmp_path / "generation_config.json", WHISPER | stated)
    extractor = {"feature_extractor_type": "WhisperFeatureExtractor"}
    write_json(tmp_path / "preprocessor_config.json", extractor)
    assert configuration.read(tmp_path, in_parts=True).answer.prefix == (START, *prefix, PLAIN)


def test_a_ctc_model_spells_as_its_tokenizer_does(tmp_path):
    write_json(tmp_path / "preprocessor_config.json", WAV2VEC2)
    write_json(tmp_path / "vocab.json", {"_": 0, "/": 1, "A": 2, "<unk>": 3})
    stated = {"pad_token": "_", "word_delimiter_token": "/", "do_lower_case": True}
    write_json(tmp_path / "tokenizer_config.json", stated)
    assert configuration.read(tmp_path).audio.letters == ("", " ", "a", "")


@pytest.mark.parametrize(
    ("stated", "name"),
    [
        ({"size": {"shortest_edge": 8, "longest_edge": 9}}, "longest_edge"),
        ({"do_pad": True}, "do_pad"),
        (WAV2VEC2 | {"padding_side": "left"}, "padding_side"),
        (WAV2VEC2 | {"processor_class": "Wav2Vec2ProcessorWithLM"}, "processor_class"),
        ({"feature_extractor_type": "WhisperFeatureExtractor", "dither": 0.1}, "dither"),
    ],
)
def test_a_step_that_is_not_built_in_is_refused_by_name(tmp_path, stated, name):
    write_json(tmp_path / "preprocessor_config.json", stated)
    with pytest.raises(InputError, match=f"preprocessor_config.json sets {name} to"):
        configuration.read(tmp_path)


@pytest.mark.parametrize(
    "stated",
    [
        {"do_lower_case": False},
        {"strip_accents": False},
        {"added_tokens_decoder": {"12": {"content": "[NEW]"}}},
    ],
)
def test_a_setting_that_the_tokenizer_file_contradicts_is_refused_by_name(tmp_path, stated):
    with pytest.raises(InputError, match=f"unlike tokenizer.json, sets {next(iter(stated))}"):
        configuration.read(raw_data.tokenizer(tmp_path, **stated))


def test_settings_above_an_onnx_folder_count_beside_its_own_tokenizer(tmp_path):
    write_json(tmp_path / "modules.json", [{"type": "models.Pooling", "path": "pool"}])
    write_json(tmp_path / "pool/config.json", {"pooling_mode_cls_token": True})
    write_json(tmp_path / "sentence_roberta_config.json", {"max_seq_length": 5})
    steps = configuration.read(raw_data.tokenizer(tmp_path / "onnx", truncation_side="left")).text
    assert (steps.pooling, steps.max_tokens, steps.cuts_left) == ("cls", 5, True)
