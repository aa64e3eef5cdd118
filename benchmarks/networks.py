"""The benchmark models in PyTorch, with seeded weights at the scale of trained ones."""

import architectures
import timm
import torch
import torchvision
import transformers as hf
from models import PRETRAINED
from torch import nn

TIMM = {
    "resnet50": ("resnet50", 32, {"zero_init_last": False}),
    "resnet50_dynamic": ("resnet50", 8, {"zero_init_last": False}),
    "resnet18": ("resnet18", 32, {"zero_init_last": False}),
    "mobilenetv3": ("mobilenetv3_large_100", 32, {}),
    "efficientnet": ("efficientnet_b0", 32, {}),
    "convnext": ("convnext_tiny", 16, {"ls_init_value": 0.3}),
    "vit": ("vit_base_patch16_224", 8, {}),
    "vit_tiny": ("vit_tiny_patch16_224", 32, {"depth": 4}),
    "swin": ("swin_tiny_patch4_window7_224", 8, {}),
}
BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)
# TensorRT-RTX 1.4 miscompiles these two, which damped weights could hide.
UNDAMPED = ("efficientnet", "segformer")


class Network(nn.Module):
    """Gives every model one calling form: positional tensors in, its first output out."""

    def __init__(self, model, inputs):
        super().__init__()
        self.model, self.inputs = model, inputs

    def forward(self, *values):
        if isinstance(self.model, hf.PreTrainedModel):
            return self.model(**dict(zip(self.inputs, values, strict=True)))[0]
        output = self.model(*values)
        return output["out"] if isinstance(output, dict) else output


def tokens(batch, length):
    ids = torch.randint(0, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def deeplabv3():
    model = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)
    return model, {"image": torch.randn(4, 3, 512, 512)}


def bert():
    return hf.BertModel(hf.BertConfig(), add_pooling_layer=False), tokens(32, 128)


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False)), tokens(8, 256)


def t5():
    return hf.T5EncoderModel(hf.T5Config()), tokens(32, 128)


def whisper():
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = hf.WhisperConfig(
        d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048
    )
    return WhisperEncoder(config), {"input_features": torch.randn(4, 80, 3000)}


def segformer():
    config = hf.SegformerConfig(hidden_sizes=[64, 128, 320, 512], num_labels=150)
    model = hf.SegformerForSemanticSegmentation(config)
    return model, {"pixel_values": torch.randn(8, 3, 512, 512)}


def detector():
    return architectures.Detector(), {"image": torch.randn(8, 3, 640, 640)}


def detr():
    backbone = hf.ResNetConfig(out_features=["stage4"])
    model = hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone, num_labels=91))
    for name, module in model.named_modules():
        # Its BatchNorms are frozen at unit statistics, so nothing else holds residual sums down.
        if name.endswith("layer.2.normalization"):
            module.weight.fill_(0.25)
    return model, {"pixel_values": torch.randn(2, 3, 800, 800)}


def unet():
    shapes = {"latents": (2, 4, 64, 64), "step": (2, 128), "text": (2, 77, 768)}
    return architectures.DiffusionUNet(), {name: torch.randn(shapes[name]) for name in shapes}


def wav2vec2():
    return hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config()), {"input_values": torch.randn(4, 160_000)}


def upscaler():
    return with_unit_gain(architectures.Upscaler()), {"image": torch.randn(1, 3, 256, 256)}


def lstm():
    return architectures.Tagger(), {"frames": torch.randn(32, 128, 80)}


def dlrm():
    categories = torch.randint(architectures.Recommender.ROWS, (8192, 26))
    inputs = {"dense": torch.randn(8192, 13), "categories": categories}
    return with_unit_gain(architectures.Recommender()), inputs


def video():
    return torchvision.models.video.r2plus1d_18(), {"clip": torch.randn(4, 3, 16, 112, 112)}


def minilm():
    return hf.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), tokens(32, 128)


def bert_pretrained():
    model = hf.BertModel.from_pretrained("google-bert/bert-base-uncased", add_pooling_layer=False)
    return model, tokens(32, 128)


def from_outside(library, architecture):
    """`timm.NAME` or `hf.MODEL_TYPE`, as its library configures it, at batch 8."""
    if library == "timm":
        model = timm.create_model(architecture)
        return model, {"image": torch.randn(8, *model.pretrained_cfg["input_size"])}
    config = hf.AutoConfig.for_model(architecture, use_cache=False)
    model = hf.AutoModel.from_config(config)
    if model.main_input_name == "input_ids":
        return model, {"input_ids": torch.randint(min(30000, config.vocab_size), (8, 512))}
    return model, {"pixel_values": torch.randn(8, 3, config.image_size, config.image_size)}


def with_unit_gain(model):
    """Without norms, PyTorch's own initialisation shrinks the signal until only biases are left."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
    return model


OTHERS = {
    make.__name__: make
    for make in (
        *(deeplabv3, bert, gpt2, t5, whisper, segformer, detector, detr, unet, wav2vec2),
        *(upscaler, lstm, dlrm, video, minilm, bert_pretrained),
    )
}


def seed_weights(network, damped):
    """Give the model the scale of a trained one.

    Fresh biases and norms are all zeros or ones, which exporters merge and compilers drop. Fresh
    BatchNorm statistics let activations vanish or explode, so they are taken from a real pass.
    """
    for parameter in network.parameters():
        if parameter.dim() == 1:
            parameter.add_(0.02 * torch.randn(parameter.shape).to(parameter.device))
    norms = [module for module in network.modules() if isinstance(module, BATCH_NORMS)]
    gain = 0.5 if damped else 1.0
    for norm in norms:
        # With zero shifts, a random BatchNorm network is chaotic: it multiplies any rounding
        # error at every layer, as a trained one does not.
        norm.weight.mul_(gain)
        norm.bias.add_(gain)
        norm.momentum = 1.0
        norm.train()
    if norms:
        network(*(value[:16] for value in network.inputs.values()))
    if damped:
        # Noise images all pool to one value, where real ones differ. Dividing by so small a
        # variance would magnify rounding a hundredfold.
        for norm in norms:
            norm.running_var.add_(0.25 * norm.running_mean**2)
    network.eval()


@torch.no_grad()
def make(name):
    """Return the model of that name with its example inputs, on the GPU if there is one."""
    torch.manual_seed(0)
    if name in TIMM:
        architecture, batch, options = TIMM[name]
        model = timm.create_model(architecture, **options)
        inputs = {"image": torch.randn(batch, 3, 224, 224)}
    else:
        model, inputs = from_outside(*name.split(".", 1)) if "." in name else OTHERS[name]()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = Network(model, {key: value.to(device) for key, value in inputs.items()})
    network.to(device).eval()
    if name not in PRETRAINED:
        seed_weights(network, damped=name not in UNDAMPED)
    return network.requires_grad_(False)
