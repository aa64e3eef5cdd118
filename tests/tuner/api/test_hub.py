"""Models named as `hf:owner/name`."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

import routetune
from routetune.configs.flags import command_line
from routetune.configs.settings import make_settings
from routetune.evaluators.checkpoints import contents
from routetune.evaluators.model.companions import document
from routetune.session import hub, resolving
from support import models, raw_data

COMMITS = {"main": "a" * 40, "v1": "b" * 40}


class Hub:
    """Serves one folder, as huggingface_hub's client would a repository."""

    def __init__(self, folder):
        self.folder = folder
        self.asked = []
        self.is_reachable = True

    def model_info(self, name, revision):
        if not self.is_reachable:
            raise OSError("no route to host")
        files = (path for path in self.folder.rglob("*") if path.is_file())
        listed = [SimpleNamespace(rfilename=str(path.relative_to(self.folder))) for path in files]
        return SimpleNamespace(sha=COMMITS[revision], siblings=listed)

    def hf_hub_download(self, name, file, revision, local_dir):
        assert self.is_reachable and revision in COMMITS.values()
        self.asked.append(file)
        (local_dir / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.folder / file, local_dir / file)


@pytest.fixture
def served(monkeypatch, tmp_path):
    folder = tmp_path / "served"
    (folder / "onnx").mkdir(parents=True)
    outside = {"save_as_external_data": True, "location": "weights.dat", "size_threshold": 0}
    onnx.save(models.mlp(), folder / "onnx/model.onnx", **outside)
    models.save(models.mlp(), folder / "onnx/model_q4.onnx")
    for name in ("README.md", "model.safetensors", "pytorch_model.bin", "modeling.py"):
        (folder / name).touch()
    client = Hub(folder)
    for call in ("model_info", "hf_hub_download"):
        monkeypatch.setattr(f"huggingface_hub.{call}", getattr(client, call))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return client


def fetched(written, **keywords):
    return hub.fetched(make_settings(None, {"model": written}), **keywords)


@pytest.mark.parametrize(
    ("written", "files"),
    [
        ("hf:owner/name", ["onnx/model.onnx", "onnx/weights.dat"]),
        ("hf:owner/name/model_q4.onnx", ["onnx/model_q4.onnx"]),
        ("hf:owner/name/model_q5.onnx", "Did you mean 'onnx/model_q4.onnx'"),
        ("hf:owner/../x", "names no model"),
        ("hf:owner/name@v9", "owner/name@v9 could not be fetched"),
    ],
)
def test_the_hubs_files_are_chosen(served, tmp_path, written, files):
    if isinstance(files, str):
        with pytest.raises(routetune.InputError, match=files):
            fetched(written)
    else:
        folder = tmp_path / "routetune/hub/owner/name@aaaaaaaaaaaa"
        assert fetched(written).model == folder / files[0]
        assert served.asked == files


@pytest.mark.parametrize("folder", ["onnx", "cpu/int4"])
def test_the_files_beside_a_model_in_a_folder_are_fetched(served, folder):
    (served.folder / folder).mkdir(parents=True, exist_ok=True)
    models.save(models.mlp(), served.folder / folder / "own.onnx")
    beside = [f"{folder}/{name}" for name in ("tokenizer.json", "genai_config.json")]
    above = ["modules.json", "2_Dense/config.json", "2_Dense/model.safetensors"]
    for name in (*beside, *above):
        raw_data.write_json(served.folder / name, {})
    fetched(f"hf:owner/name/{folder}/own.onnx")
    assert set(served.asked[1:]) == {*beside, *(above if folder == "onnx" else ())}


def test_an_adapter_alone_is_refused(served):
    shutil.rmtree(served.folder / "onnx")
    (served.folder / "model.safetensors").rename(served.folder / "adapter_config.json")
    with pytest.raises(routetune.InputError, match="an adapter without its base model"):
        fetched("hf:owner/name")


def test_a_checkpoint_is_fetched_without_its_code_or_pickles(served):
    (served.folder / "config.json").touch()
    settings = fetched("hf:owner/name", prefers_checkpoint=True)
    assert {path.name for path in settings.model.iterdir()} == {"config.json", "model.safetensors"}
    assert fetched("hf:owner/name/model.safetensors") == settings


RERANKER = {"config_sentence_transformers.json": {"model_type": "CrossEncoder"}}
T5 = {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]}


def needing_torch(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("stated", "others", "message"),
    [
        ({"model_type": "bert"}, RERANKER | {"modules.json": [{"type": "a.Dense"}]}, "with Dense"),
        ({"hidden_size": 8}, {}, "no config.json that names the model"),
        needing_torch({"model_type": "own", "auto_map": {}}, {}, "needs code of its own"),
        needing_torch({"model_type": "bert-9"}, {}, "knows no model of the type 'bert-9'"),
        needing_torch({"model_type": "bert", "quantization_config": {"a": 4}}, {}, "is quantized"),
        needing_torch({"model_type": "clip"}, {}, "CLIPModel is not a text encoder"),
        needing_torch({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, {}, "not a"),
        needing_torch(T5, {"generation_config.json": {"num_beams": 4}}, "sets num_beams to 4"),
        needing_torch(T5, {"adapter_config.json": {"use_dora": True}}, "sets use_dora"),
        needing_torch({"architecture": "net9", "pretrained_cfg": {}}, {}, "knows no model 'net9'"),
    ],
)
def test_a_checkpoint_is_refused_before_its_weights_are_fetched(
    served, monkeypatch, request, stated, others, message
):
    if request.node.get_closest_marker("slow") and not contents.can_export("timm"):
        pytest.skip("it needs the torch extra")
    monkeypatch.setattr(resolving, "run_here", lambda job, settings: job.run())
    for name, content in {"config.json": stated, **others}.items():
        raw_data.write_json(served.folder / name, content)
    with pytest.raises(routetune.InputError, match=f"{message}.* were not fetched"):
        routetune.sweep("hf:owner/name/model.safetensors")
    assert "config.json" in served.asked and "model.safetensors" not in served.asked


def image_steps(kind, **stated):
    steps = {"image_processor_type": f"{kind}ImageProcessor", **stated}
    return {"config.json": {"model_type": "vit"}, "preprocessor_config.json": steps}


BERT, LLAMA = {"model_type": "bert"}, {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
TIMM = {"input_size": [3, 8, 8], "mean": [0.5] * 3, "std": [0.5] * 3}
SOUND = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": 16000}
SENTENCES = {"modules.json": [{"type": "sentence_transformers.models.Transformer", "path": ""}]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "spoiled", "change", "message"),
    [
        (image_steps("ViT"), "preprocessor_config.json", {"do_pad": True}, "sets do_pad"),
        (
            image_steps("ViT"),
            "preprocessor_config.json",
            {"size": {"shortest_edge": 32}},
            "no limit to the size",
        ),
        (
            image_steps("ViT"),
            "preprocessor_config.json",
            {"image_processor_type": "DonutImageProcessor", "do_pad": False},
            "does more than resize",
        ),
        (
            {"config.json": {"architecture": "test_resnet", "pretrained_cfg": TIMM}},
            "config.json",
            {"pretrained_cfg": TIMM | {"crop_mode": "border"}},
            "'border' crop",
        ),
        (
            {"config.json": {"model_type": "wav2vec2"}, "preprocessor_config.json": SOUND},
            "preprocessor_config.json",
            {"padding_side": "left"},
            "sets padding_side",
        ),
        (
            {"config.json": BERT, **SENTENCES},
            "sentence_bert_config.json",
            {"tokenizer_args": {"a": 1}},
            r"name@a+/sentence_bert_config.json sets tokenizer_args",
        ),
        (
            {"config.json": BERT},
            "config.json",
            {"sbert_ce_default_activation_function": "torch.nn.GELU"},
            "activation_fn is torch.nn.GELU",
        ),
        ({"config.json": BERT}, "tokenizer.json", {"model": {}}, "cannot be loaded"),
        (
            {"config.json": LLAMA},
            "tokenizer_config.json",
            {"chat_template": "{% if %}"},
            "chat template in .* cannot be used",
        ),
    ],
)
def test_a_processor_is_refused_before_the_weights_are_fetched(
    served, monkeypatch, tmp_path, files, spoiled, change, message
):
    if not contents.can_export("timm"):
        pytest.skip("it needs the torch extra")
    monkeypatch.setattr(resolving, "run_here", lambda job, settings: job.run())
    Path("texts.txt").write_text("the cat")
    settings = make_settings(None, {"model": "hf:owner/name", "inputs": "texts.txt"})
    if files["config.json"] in (BERT, LLAMA):
        raw_data.tokenizer(served.folder, tokenizer_class="PreTrainedTokenizerFast")
    for name, content in files.items():
        raw_data.write_json(served.folder / name, content)
    resolving._vet(settings, served.folder)  # It is taken until it is spoiled.
    raw_data.write_json(served.folder / spoiled, document(served.folder / spoiled) | change)
    with pytest.raises(routetune.InputError, match=f"(?s){message}.* were not fetched"):
        routetune.sweep("hf:owner/name", inputs="texts.txt")
    assert "model.safetensors" not in served.asked


def test_a_repository_of_pickles_is_refused(served):
    shutil.rmtree(served.folder / "onnx")
    Path(served.folder / "model.safetensors").unlink()
    with pytest.raises(routetune.InputError, match="as a pickle .*pytorch_model.bin"):
        fetched("hf:owner/name")


def test_the_commit_is_recorded_and_the_cache_serves_offline(served):
    online = fetched("hf:owner/name@v1/model.safetensors")
    repeat = command_line(online).removeprefix("tune sweep ")
    assert repeat == f"hf:owner/name@{COMMITS['v1']}/model.safetensors"
    served.is_reachable = False
    assert fetched(repeat) == online
    offline = fetched("hf:owner/name@v1/model.safetensors")
    assert offline.model == online.model
    assert "The hub did not answer" in offline.notes[0]
    with pytest.raises(routetune.InputError, match="no route to host"):
        fetched("hf:owner/name")


def test_a_model_in_parts_is_fetched_whole_unless_one_file_is_named(served):
    names = ["onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"]
    for name in names:
        models.save(models.mlp(), served.folder / name)
    settings = fetched("hf:owner/name")
    assert settings.has_parts and served.asked == names
    assert settings.hub == f"owner/name@{COMMITS['main']}"
    assert fetched("hf:owner/name/encoder_model.onnx").model.name == "encoder_model.onnx"
