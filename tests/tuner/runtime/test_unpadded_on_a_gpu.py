"""Models that take no padding, with their cache on the GPU."""

from pathlib import Path

import pytest

import routetune
from routetune.evaluators.model.reference import Reference
from support import cases, decoders, models, parts, skips

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.parametrize("backend", ["tensorrt-rtx", "onnxruntime"]),
]
TEXTS = ["the cat sat", "a dog ran on the mat", "the mat"]


def loaded(model, backend, **options):
    skips.unless_on_the_gpu(backend)
    result = routetune.sweep(model, backend=backend, device="cuda", jobs=2, **options)
    assert result.winner, [trial.reason for trial in result.trials]
    return routetune.load(routetune.export(output="model.bundle", format="bundle"))


def test_a_decoder_that_takes_no_padding(tmp_path, backend):
    path = models.save(cases.decoder(), tmp_path / "m.onnx")
    lengths = {"prompt_tokens": 4, "new_tokens": 4, "max_context": 12}
    prompts, reference = [[5, 6, 7], [9]], Reference(path)
    with loaded(path, backend, max_trials=1, **lengths) as engine:
        assert not engine.manifest["info"]["decoder"]["takes_padding"]
        answers = engine.generate(prompts, max_new_tokens=6)
    assert answers == [decoders.greedy(reference, prompt, 6) for prompt in prompts]


@pytest.mark.parametrize("form", ["own", "split", "batching"])
def test_an_encoder_and_a_decoder(tmp_path, backend, form):
    Path("texts.txt").write_text("\n".join(TEXTS))
    model = parts.echo_model(tmp_path / "model", form)
    with loaded(model, backend, inputs="texts.txt", max_trials=1) as engine:
        assert engine.generate(TEXTS) == TEXTS
        assert engine.generate(TEXTS * 7) == TEXTS * 7
        assert engine.info.parts["decoder"].takes_batches == (form == "batching")
