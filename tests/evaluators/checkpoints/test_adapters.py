"""A LoRA adapter beside a model's weights is merged, or refused by name."""

import pytest

from routetune import InputError
from support.raw_data import write_json

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from safetensors.torch import save_file  # noqa: E402

from routetune.evaluators.checkpoints import loading  # noqa: E402

SIZES = {"vocab_size": 8, "hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
LAYERS = {
    "LlamaForSequenceClassification": "model.layers.0.self_attn.o_proj",
    "GPT2ForSequenceClassification": "transformer.h.0.attn.c_proj",
}
IDS = torch.tensor([[1, 5, 3]])


def saved(folder, kind, tensors, **stated):
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**SIZES)).eval()
    model.save_pretrained(folder)
    named = {f"base_model.model.{name}": value for name, value in tensors.items()}
    save_file(named, folder / "adapter_model.safetensors")
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", "r": 4} | stated)
    return model


@pytest.mark.parametrize(("stated", "scale"), [({}, 2), ({"lora_alpha": 6, "use_rslora": True}, 3)])
@pytest.mark.parametrize(("kind", "layer"), LAYERS.items())
def test_an_adapter_and_its_head_are_merged(tmp_path, kind, layer, stated, scale):
    down, up, head = torch.randn(4, 4), torch.randn(4, 4), torch.randn(2, 4)
    tensors = {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up, "score.weight": head}
    model = saved(tmp_path, kind, tensors, **stated)
    model.score.weight.data = head
    model.get_submodule(layer).register_forward_hook(
        lambda _, given, output: output + scale * given[0] @ down.T @ up.T
    )
    torch.testing.assert_close(loading.load(tmp_path)(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"use_dora": True}, "sets use_dora"),
        ({"peft_type": "IA3"}, "sets peft_type"),
        ({"init_lora_weights": "pissa"}, "sets init_lora_weights"),
        ({}, "holds base_model.model.wte.lora_embedding_A, which cannot be merged"),
    ],
)
def test_another_adapter_is_refused_by_name(tmp_path, stated, message):
    saved(tmp_path, next(iter(LAYERS)), {"wte.lora_embedding_A": torch.ones(1)}, **stated)
    with pytest.raises(InputError, match=message):
        loading.load(tmp_path)
