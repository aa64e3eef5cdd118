"""Each form of export, from a sweep to the answers of its bundle."""

from pathlib import Path

import pytest

import routetune
from routetune.evaluators.model.reference import Reference
from support import cases, decoders, models, skips

pytestmark = pytest.mark.gpu

PROMPTS = [[5, 6, 7], [9], list(range(20, 36)), [3] * 6, [8, 1]]
SEVERAL = {"dim": "batch_size=1,1,4"}
FORMS = {
    "static cache": (decoders.repeated_heads, "static_cache=on", SEVERAL),
    "merged": (decoders.merged, "", SEVERAL | {"backend": "onnxruntime"}),
    "one branch": (decoders.merged, "one_branch=on static_cache=on", SEVERAL),
    "fused, and padded on the right": (decoders.fused, "standard_ops=on", SEVERAL),
    "takes no padding": (cases.decoder, "", {"max_context": 38}),
}


@pytest.mark.parametrize("form", FORMS)
def test_greedy_tokens_in_fp32_are_the_reference_s_alone_and_in_a_batch(form):
    make, route, options = FORMS[form]
    skips.unless_on_the_gpu(options.get("backend"))
    path = models.save(make(), Path("m.onnx"))
    options = {"prompt_tokens": 16, "new_tokens": 4, "device": "cuda", "jobs": 2} | options
    result = routetune.sweep(path, f"tf32=off {route}", search="full", **options)
    trial = result.trials[-1]
    assert trial.status == "eligible", trial.reason
    bundle = routetune.export(result, output="m.bundle", format="bundle", trial=trial.id)
    expected = [decoders.greedy(Reference(path), prompt, 20) for prompt in PROMPTS]
    with routetune.load(bundle) as engine:
        assert [engine.generate(prompt, max_new_tokens=20) for prompt in PROMPTS] == expected
        assert engine.generate(PROMPTS, max_new_tokens=20) == expected
