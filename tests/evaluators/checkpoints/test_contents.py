"""An export is made again when any file that it comes from has changed."""

import pytest

from routetune import InputError
from routetune.evaluators.checkpoints.contents import Checkpoint
from support.raw_data import write_json

MODULES = [{"type": "sentence_transformers.models.Dense", "path": "dense"}]


@pytest.fixture
def folder(tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "bert"})
    write_json(tmp_path / "modules.json", MODULES)
    write_json(tmp_path / "model.safetensors.index.json", {"weight_map": {"w": "a.safetensors"}})
    return tmp_path


@pytest.mark.parametrize(
    ("name", "matters"),
    [
        *((name, True) for name in ("adapter_model.safetensors", "adapter_config.json")),
        *((name, True) for name in ("a.safetensors", "dense/model.safetensors", "source.spm")),
        *((name, False) for name in ("README.md", "model.bundle", "samples/1.txt")),
    ],
)
def test_the_key_follows_the_files_that_matter(folder, name, matters):
    keys = set()
    for content in ({"r": 1}, {"r": 2}):
        write_json(folder / name, content)
        keys.add(Checkpoint.at(folder).key())
    assert len(keys) == 1 + matters


def test_only_a_model_that_embeds_is_loaded_as_one(folder):
    write_json(folder / "config_sentence_transformers.json", {"model_type": "CrossEncoder"})
    with pytest.raises(InputError, match="makes its score with Dense"):
        Checkpoint.at(folder)
    write_json(folder / "modules.json", [{"type": "sentence_transformers.models.Transformer"}])
    assert Checkpoint.at(folder).library == "transformers"
    write_json(folder / "config_sentence_transformers.json", {"model_type": "SparseEncoder"})
    with pytest.raises(InputError, match='sets model_type to "SparseEncoder"'):
        Checkpoint.at(folder)
