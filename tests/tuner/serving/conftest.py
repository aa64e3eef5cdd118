"""One sweep of each kind of model, and one server of them all."""

import numpy as np
import pytest

import routetune
from support import decoders, models, raw_data
from support.server import TOKEN
from support.serving import bundled, served


@pytest.fixture(scope="session")
def embedder_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    (folder / "texts.txt").write_text("the cat\na dog ran")
    return bundled(raw_data.text_model(folder), "words", inputs=folder / "texts.txt")


@pytest.fixture(scope="session")
def embedder(embedder_bundle):
    with routetune.load(embedder_bundle) as engine:
        yield engine


@pytest.fixture(scope="session")
def tensors(tmp_path_factory):
    model = models.build(
        "(float[n,2] x, int32[n] k) => (float[n,2] y, bool[n] odd, float[n,?] wide)",
        """y = Exp(x)
           rest = Mod(k, two)
           odd = Cast<to=9>(rest)
           wide = Tile(x, times)""",
        two=np.int32(2),
        times=[1, 50_000],
    )
    path = models.save(model, tmp_path_factory.mktemp("tensors") / "m.onnx")
    with routetune.load(bundled(path, "plain", dim="n=1,1,2")) as engine:
        yield engine


@pytest.fixture(scope="session")
def talker(tmp_path_factory):
    """Its tokens are the printable characters, the last of which ends an answer."""
    folder = tmp_path_factory.mktemp("talker")
    vocabulary = {chr(32 + token): token for token in range(96)}
    tokenizer = {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}, "added_tokens": []}
    raw_data.write_json(folder / "tokenizer.json", tokenizer | {"decoder": {"type": "Fuse"}})
    raw_data.write_json(folder / "generation_config.json", {"eos_token_id": 95})
    template = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
    (folder / "chat_template.jinja").write_text(template)
    path = models.save(decoders.grouped_query(), folder / "m.onnx")
    with routetune.load(bundled(path, "talker", prompt_tokens=4, new_tokens=4)) as engine:
        engine.warm_up()
        yield engine


@pytest.fixture(scope="module")
def server(embedder, tensors):
    with served({"words": embedder, "plain": tensors}) as client:
        yield client


@pytest.fixture
def client(server):
    from openai import OpenAI

    return OpenAI(base_url=f"{server.url}/v1", api_key=TOKEN, max_retries=0)
