"""On a CPU, a bundle takes the model's own context, which is longer than its gate's texts."""

from pathlib import Path

import pytest
from onnx import numpy_helper

import routetune
from routetune.evaluators.model.reference import Reference
from support import decoders, models

OWN = 2100


@pytest.mark.slow
def test_with_pages_and_without():
    model = decoders.repeated_heads()
    (places,) = (each for each in model.graph.initializer if each.name == "places")
    places.CopyFrom(numpy_helper.from_array(models.normal(OWN, 64) / 2, "places"))
    path = models.save(model, Path("m.onnx"))
    Path("config.json").write_text(f'{{"max_position_embeddings": {OWN}}}')
    result = routetune.sweep(path, "paged_cache", device="cpu", prompt_tokens=4, new_tokens=4)
    assert list(Path(".tune").rglob("far_call.npz"))
    prompt = [n * n % 89 for n in range(OWN - 4)]
    expected = decoders.greedy(Reference(path), prompt, 4)
    for trial, reused in zip(result.trials, (0, 2080), strict=True):
        bundle = routetune.export(output=f"{trial.id}.bundle", format="bundle", trial=trial.id)
        with routetune.load(bundle) as engine:
            engine.warm_up()
            assert engine.info.decoder.max_context < OWN
            replies = [engine.generate(prompt, logprobs=0) for _ in range(2)]
            assert [each.tokens for each in replies] == [expected] * 2
            assert [each.cached_tokens for each in replies] == [0, reused]
            with pytest.raises(routetune.InputError, match=f"takes {OWN}"):
                engine.generate(prompt, max_new_tokens=5)
