"""A decoder is judged over all positions together, in each form that people export."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

from routetune.evaluators import tasks
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.errors import ModelError
from routetune.evaluators.gate import verdict
from routetune.evaluators.model import files
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import transform
from routetune.evaluators.tasks.generate import texts
from support import decoders, models

LENGTHS = {"prompt_tokens": 6, "new_tokens": 6}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    path = models.save(decoders.grouped_query(), tmp_path_factory.mktemp("tokens") / "m.onnx")
    return path, models.workload(path, dim="batch_size=1,1,4", **LENGTHS)


def judged(prepared, spoil, **options):
    path, made = prepared
    reference = Reference(path)

    def run(inputs):
        outputs = reference.run(inputs)
        return outputs | {"logits": spoil(outputs["logits"], inputs)}

    return models.gated(run, made, **options)


def test_hundreds_of_positions_are_judged_up_to_a_full_context(prepared):
    stored = texts.read(prepared[1])
    assert sum(len(each.logits) for each in stored) > 256
    assert len(stored[texts.LONGEST].tokens) == decoders.POSITIONS
    passes, accuracy = judged(prepared, lambda logits, _: logits)
    assert passes and accuracy.losses == {"top1": 0, "kl": pytest.approx(0, abs=1e-9)}


@pytest.mark.parametrize(("noise", "expected"), [(0.1, True), (0.8, False)])
def test_a_few_changed_tokens_pass_and_many_do_not(prepared, noise, expected):
    def noisy(logits, _):
        return logits + noise * models.normal(*logits.shape)

    passes, accuracy = judged(prepared, noisy)
    assert passes == expected
    assert 0 < accuracy.losses["top1"] < 1


@pytest.mark.parametrize(
    "is_hit",
    [
        lambda inputs: inputs["input_ids"].shape[1] > 60,
        lambda inputs: inputs["attention_mask"].shape == (4, 79),
        lambda inputs: not inputs["attention_mask"].all(),
    ],
    ids=["a long prompt", "the largest step", "padded rows"],
)
def test_a_fault_at_few_positions_is_not_lost_in_the_mean(prepared, is_hit):
    passes, _ = judged(prepared, lambda logits, inputs: -logits if is_hit(inputs) else logits)
    assert not passes


def test_a_check_that_is_no_mean_judges_by_the_worst_sample(prepared):
    def second_best_at_the_end(logits, inputs):
        is_best = logits == logits.max(-1, keepdims=True)
        return np.where(is_best & (inputs["attention_mask"].shape == (4, 79)), -9, logits)

    assert judged(prepared, second_best_at_the_end, metric="top1")[1].losses["logits"] == 1
    assert judged(prepared, second_best_at_the_end)[1].losses["top1"] < 0.02


def test_real_prompts_calibrate_and_are_answered(tmp_path):
    prompts = [[7] * length for length in (3, 5, 8, 9)]
    Path("prompts").mkdir()
    for number, prompt in enumerate(prompts):
        np.savez(f"prompts/{number}.npz", input_ids=[prompt])
    path = models.save(decoders.grouped_query(), tmp_path / "m.onnx")
    made = models.workload(path, inputs="prompts", new_tokens=4)
    assert not made.calibrates_on_generated
    assert [each.prompt for each in texts.read(made)[1:5]] == prompts


@pytest.mark.parametrize(("asked", "cause"), [(81, "more than 80"), (11, "less than the 12")])
def test_a_context_that_cannot_be_had_is_refused(prepared, asked, cause):
    with pytest.raises(ModelError, match=cause):
        models.workload(prepared[0], max_context=asked, **LENGTHS)


def test_genai_s_configuration_gives_the_cache_s_depth_and_the_limits(tmp_path):
    model = decoders.fused()
    for past in model.graph.input[2:]:
        past.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    Path("genai_config.json").write_text(
        '{"model": {"context_length": 50, "eos_token_id": [2, 3], "decoder": {"head_size": 16}}}'
    )
    path = models.save(model, tmp_path / "m.onnx")
    info = models.inspect(models.make_settings(None, {"model": path, **LENGTHS}))
    assert info.profiles[1].max["past_key"] == (1, 2, 48, 16)
    assert info.decoder.stop_tokens == (2, 3)


@pytest.mark.parametrize(("form", "rewrite"), [("merged", "one_branch"), ("fused", "standard_ops")])
def test_other_forms_reach_8_bit_weights(tmp_path, form, rewrite):
    path = models.save(getattr(decoders, form)(), tmp_path / "m.onnx")
    made = models.workload(path, **LENGTHS)
    assert made.info.decoder.max_context == decoders.POSITIONS
    assert rewrite in made.info.rewrites
    criteria = models.criteria(made)
    for precision, most in (("fp32", 1e-6), ("int8-weights", 0.01)):
        model = transform(path, Recipe((rewrite,), precision), made)
        proto = ir.to_proto(model)
        assert "If" not in models.operators(proto)
        assert {node.domain for node in proto.graph.node} == {""}
        engine = Reference(proto.SerializeToString())
        task = tasks.over_function(lambda x, _, e=engine: e.run(x), made)
        accuracy = verdict.check(task, made, criteria, calibrated=False)
        assert criteria.passes(accuracy) and accuracy.losses["kl"] < most
    pytest.importorskip("tensorrt_rtx")
    files.save(model, Path("q.onnx"))
    TensorRT("tensorrt-rtx", "cuda:0").build(Path("q.onnx"), {}, made.info.profiles, Path("plan"))
    assert Path("plan").read_bytes()
