"""An ONNX file of a bare encoder embeds as the files beside it say."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from routetune import InputError
from routetune.configs.settings import make_settings
from routetune.evaluators import tasks
from routetune.evaluators.backends.program import Program
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate import preparation
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.tasks.inspection import inspect
from routetune.evaluators.tasks.preparing import prepare
from support import models, raw_data
from support.raw_data import TABLE, embedding, write_json

TEXTS = ["the cat", "a dog ran on the mat", ""]
LONG = "the cat sat on the mat the dog ran on the mat"
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


@pytest.fixture
def model(tmp_path):
    Path("texts.txt").write_text("the cat")
    return raw_data.text_model(tmp_path / "model")


def embedder(model, **options):
    settings = make_settings(None, {"model": model, "inputs": "texts.txt", **options})
    settings = prepare(settings, [model.parent], Path("store"))
    workload = Workload(Path("workload"), inspect(settings))
    preparation.prepare(settings, workload)
    reference = Reference(model)
    program = Program.calling(lambda inputs, profile: reference.run(inputs))
    return tasks.of(workload.info)(program, workload.studied_info, workload.folder)


def add_modules(model, **modules):
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in modules]
    write_json(model.parent / "modules.json", listed)
    for kind, stated in modules.items():
        write_json(model.parent / kind / "config.json", stated)


@pytest.mark.slow
@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("side", ["left", "right"])
def test_every_pooling_is_that_of_sentence_transformers(model, side, include_prompt):
    torch = pytest.importorskip("torch")
    library = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    raw_data.tokenizer(model.parent, padding_side=side)
    add_modules(model, Pooling={"pooling_mode": MODES, "include_prompt": include_prompt})
    prompts = {"prompts": {"query": "a dog "}, "default_prompt_name": "query"}
    write_json(model.parent / "config_sentence_transformers.json", prompts)
    pooling = library.Pooling(6, MODES, include_prompt)
    for text, found in zip(TEXTS, embedder(model).embed(TEXTS), strict=True):
        tokens = TABLE[[2, *map(raw_data.WORDS.index, f"a dog {text}".split()), 3]]
        features = {"token_embeddings": torch.tensor(tokens[None]), "prompt_length": 3}
        np.testing.assert_allclose(found, pooling(features)["sentence_embedding"][0], atol=1e-6)


def test_dense_layers_and_normalization_follow_the_pooling(model):
    weight, bias = models.normal(4, 6), models.normal(4)
    dense = {"activation_function": "torch.nn.modules.activation.Tanh"}
    add_modules(model, Pooling={"pooling_mode_mean_tokens": True}, Dense=dense, Normalize={})
    save_file({"linear.weight": weight, "linear.bias": bias}, "model/Dense/model.safetensors")
    write_json(model.parent / "config_sentence_transformers.json", {"truncate_dim": 3})
    expected = np.tanh([weight @ embedding(text) + bias for text in TEXTS])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(embedder(model).embed(TEXTS), expected[:, :3], atol=1e-6)


@pytest.mark.parametrize("kind", ["LayerNorm", "Dense"])
def test_a_module_that_cannot_be_applied_is_refused_by_name(model, kind):
    add_modules(model, Pooling={}, **{kind: {}})
    with pytest.raises(InputError, match=f"modules.json asks for {kind}"):
        embedder(model)


def first(words):
    return embedding(" ".join(LONG.split()[:words]))


def test_a_text_is_cut_where_its_library_cuts_it(model):
    write_json(model.parent / "sentence_bert_config.json", {"max_seq_length": 9})
    np.testing.assert_allclose(embedder(model).embed(LONG), first(7), atol=1e-6)


@pytest.mark.parametrize(
    ("stated", "options", "most"),
    [({"max_seq_length": 9}, {"dim": "sequence=3,4,6"}, 6), (None, {}, 12)],
)
def test_elsewhere_it_is_refused_unless_that_is_asked_for(model, stated, options, most):
    if stated:
        write_json(model.parent / "sentence_bert_config.json", stated)
    task = embedder(model, **options)
    with pytest.raises(InputError, match=f"text at index 1 has .* takes {most}. Give truncate"):
        task.embed(["a", LONG])
    np.testing.assert_allclose(task.embed(LONG, truncate=True), first(most - 2), atol=1e-6)


def test_the_side_that_is_cut_is_the_tokenizers(model):
    raw_data.tokenizer(model.parent, truncation_side="left")
    expected = embedding(" ".join(LONG.split()[-10:]))
    np.testing.assert_allclose(embedder(model).embed(LONG, truncate=True), expected, atol=1e-6)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_a_prompt_is_chosen_by_its_name(model, include_prompt):
    add_modules(model, Pooling={"pooling_mode": "mean", "include_prompt": include_prompt})
    prompts = {"prompts": {"query": "a dog ", "passage": ""}, "default_prompt_name": None}
    write_json(model.parent / "config_sentence_transformers.json", prompts)
    task = embedder(model)
    tokens = [2, 11, 6, 5, 3] if include_prompt else [5, 3]
    np.testing.assert_allclose(task.embed("cat", prompt_name="query"), TABLE[tokens].mean(0), 1e-5)
    np.testing.assert_allclose(task.embed("cat", prompt_name="passage"), embedding("cat"), 1e-5)
    np.testing.assert_allclose(task.embed("cat"), embedding("cat"), 1e-5)
    with pytest.raises(InputError, match="no prompt named 'Query'. Choose from query, passage"):
        task.embed("cat", prompt_name="Query")


def test_truncate_false_refuses_what_its_library_would_cut(model):
    write_json(model.parent / "sentence_bert_config.json", {"max_seq_length": 9})
    with pytest.raises(InputError, match="index 0 has 14 tokens, and this bundle takes 9"):
        embedder(model).embed(LONG, truncate=False)


@pytest.mark.parametrize(("pooling", "reads_padding"), [("rows", True), ("masked", False)])
def test_a_model_that_reads_its_padding_is_given_none(model, pooling, reads_padding):
    signature = "(int64[b,s] input_ids, int64[b,s] attention_mask) => (float[b,6] embedding)"
    body = f"""rows = Gather(table, input_ids) mask = Cast<to=1>(attention_mask)
        column = Unsqueeze(mask, last) masked = Mul(rows, column)
        embedding = ReduceSum<keepdims=0>({pooling}, second)"""
    models.save(models.build(signature, body, table=TABLE, last=[2], second=[1]), model)
    task = embedder(model)
    assert task.info.reads_padding == reads_padding
    expected = [embedding(text) * (len(text.split()) + 2) for text in TEXTS]
    np.testing.assert_allclose(task.embed(TEXTS), expected, atol=1e-5)
