"""From raw texts to a bundle of packed tokens, on a GPU or on the CPU that plays one."""

from pathlib import Path

import numpy as np
import pytest

import routetune
from support import heads, host_gpu, packing, raw_data
from support.host_gpu import backend
from support.models import rel, run, save

pytestmark = pytest.mark.slow


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def anywhere(request, monkeypatch):
    if request.param == "host":
        host_gpu.install(monkeypatch)
        backend.install(monkeypatch, product_s=0)


@pytest.mark.parametrize(
    ("end", "output"), [("tokens", "last_hidden_state"), ("mean", "sentence_embedding")]
)
def test_a_default_sweep_packs_and_its_bundle_takes_more_rows_than_were_swept(
    anywhere, end, output
):
    model = packing.encoder(end, output=output)
    path = save(model, raw_data.tokenizer(Path("model")) / "model.onnx")
    Path("texts.txt").write_text("\n".join(heads.TEXTS))
    result = routetune.sweep(path, inputs="texts.txt", jobs=1, max_trials=2)
    (trial,) = (each for each in result.trials if "packed_tokens" in each.route)
    assert trial.status == "eligible", trial.reason
    texts = [" ".join(raw_data.WORDS[4 + n % 7 :]) for n in range(50)]
    bundle = routetune.export(output="m.bundle", format="bundle", trial=trial.id)
    with routetune.load(bundle) as engine:
        for text, vector in zip(texts, engine.embed(texts), strict=True):
            ids = np.array([[2, *map(raw_data.WORDS.index, text.split()), 3]])
            (tokens,) = run(model, {"input_ids": ids, "attention_mask": 1 + 0 * ids}).values()
            assert rel(vector, np.atleast_2d(tokens[0]).mean(axis=0)) < 5e-3
        inputs = packing.batch(*range(1, 13))
        found, expected = (each[output] for each in (engine.run(inputs), run(model, inputs)))
        is_real = inputs["attention_mask"][..., None] if end == "tokens" else 1
        assert rel(found, expected * is_real) < 5e-3
