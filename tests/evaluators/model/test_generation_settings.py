"""Each setting for generation is applied, does nothing to an answer, or is refused by name."""

from dataclasses import fields

import pytest

from routetune.configs.settings import make_settings
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import generation_settings
from routetune.evaluators.model.generation_settings import REFUSED, Rules
from routetune.evaluators.tasks.inspection import inspect
from support import decoders, models
from support.raw_data import write_json

APPLIED_ELSEWHERE = "suppress_tokens begin_suppress_tokens eos_token_id decoder_start_token_id"
THE_CALLERS = "do_sample temperature top_k top_p min_p top_h typical_p epsilon_cutoff eta_cutoff"
ONLY_FOR_BEAMS = "early_stopping length_penalty diversity_penalty num_beam_groups"
NO_OTHER_TOKENS = """
use_cache cache_implementation cache_config max_cache_len renormalize_logits remove_invalid_values
output_attentions output_hidden_states output_scores output_logits return_dict_in_generate use_mtp
pad_token_id bos_token_id is_assistant num_assistant_tokens num_assistant_tokens_schedule
assistant_confidence_threshold prompt_lookup_num_tokens max_matching_ngram_size speculation_type
assistant_early_exit assistant_lookbehind target_lookbehind assistant_ensemble_weight low_memory
compile_config disable_compile continuous_batching_config prefill_chunk_size _from_model_config
transformers_version
"""


def read(folder, **files):
    for name, stated in files.items():
        write_json(folder / f"{name}.json", stated)
    return generation_settings.read(folder)


@pytest.mark.slow
def test_every_setting_that_transformers_has_is_accounted_for():
    transformers = pytest.importorskip("transformers")
    listed = " ".join([APPLIED_ELSEWHERE, THE_CALLERS, ONLY_FOR_BEAMS, NO_OTHER_TOKENS]).split()
    known = {*listed, *REFUSED, *(each.name for each in fields(Rules))}
    assert set(transformers.GenerationConfig().to_dict()) - known == set()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"generation_config": {"num_beams": 4}}, "generation_config.json sets num_beams to 4"),
        ({"config": {"num_beams": 4}}, "/config.json sets num_beams"),
        ({"genai_config": {"search": {"num_beams": 2}}}, "genai_config.json sets num_beams"),
        ({"generation_config": {"sequence_bias": [[[1], 2.0]]}}, "sets sequence_bias"),
        ({"generation_config": {"return_timestamps": True}}, "sets return_timestamps to true"),
        ({"generation_config": {"repetition_penalty": "much"}}, "wrong.*repetition_penalty"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(ModelError, match=message):
        read(tmp_path, **files)


def test_the_file_for_generation_takes_the_place_of_the_models(tmp_path):
    model = {"num_beams": 4, "min_length": 5, "eos_token_id": 2}
    found = read(tmp_path, config=model, generation_config={"num_beams": 1, "top_k": None})
    assert (found.rules, found.stop_tokens) == (Rules(), (2,))


def test_the_defaults_that_old_versions_wrote_do_nothing(tmp_path):
    old = {"max_length": 20, "min_length": 0, "num_beams": 1, "repetition_penalty": 1.0}
    assert read(tmp_path, config=old | {"bad_words_ids": None}).rules == Rules()


def test_beams_that_only_a_pipeline_asks_for_are_named(tmp_path):
    tasks = {"summarization": {"num_beams": 4}, "other": {"max_length": 50}}
    (note,) = read(tmp_path, config={"task_specific_params": tasks}).rules.notes()
    assert "likeliest token" in note and "num_beams for summarization)" in note


@pytest.mark.parametrize(
    ("stated", "limit"),
    [
        ({"rope_scaling": {"type": "longrope"}, "original_max_position_embeddings": 8}, 8),
        ({"rope_parameters": {"rope_type": "longrope", "original_max_position_embeddings": 8}}, 8),
        ({"rope_scaling": {"rope_type": "dynamic"}}, 64),
        ({"rope_scaling": {"rope_type": "yarn", "original_max_position_embeddings": 8}}, None),
    ],
)
def test_rotary_factors_that_change_with_the_length_set_a_limit(tmp_path, stated, limit):
    assert read(tmp_path, config=stated | {"max_position_embeddings": 64}).rope_limit == limit


def test_a_context_past_that_limit_is_refused(tmp_path):
    rope = {"rope_type": "longrope", "original_max_position_embeddings": 24}
    write_json(tmp_path / "config.json", {"rope_parameters": rope, "max_position_embeddings": 64})
    model = models.save(decoders.grouped_query(), tmp_path / "model.onnx")
    options = {"model": model, "prompt_tokens": 4, "new_tokens": 4}
    assert inspect(make_settings(None, options)).decoder.max_context == 24
    with pytest.raises(ModelError, match="Past 24 tokens, the model's rope_parameters"):
        inspect(make_settings(None, options | {"max_context": 25}))
