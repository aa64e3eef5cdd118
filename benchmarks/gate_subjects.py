"""The pretrained models of the gate's benchmark, with their inputs. Needs PyTorch and espeak-ng.

The photos are scikit-image's. The speech is espeak-ng reading the sentences below.
"""

import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import transformers as hf
from PIL import Image
from scipy.io import wavfile
from scipy.signal import resample_poly
from skimage import data

SENTENCES = [
    "The ferry leaves Oslo at six and reaches the island before dark.",
    "Add the flour slowly, then knead the dough until it no longer sticks.",
    "Nobody in Lisbon expected the old bridge to outlast the flood.",
    "The Bank of England raised interest rates for the third time this year.",
    "A dull film, though its last ten minutes are nearly worth the wait.",
    "The boat to the island sails in the early evening.",
    "Bread needs time, warmth and very little else.",
    "Borrowing has become dearer, and house prices have begun to fall.",
]
PHOTOS = ["astronaut", "coffee", "chelsea", "rocket", "camera", "coins"]
MASKED = -1e9
# A choice counts as changed if the reference held it at least 10% likelier than the new one.
CLEAR_LEAD = np.log(1.1)


@dataclass
class Subject:
    """A model with its inputs, and a test of whether the task's answer changed."""

    model: torch.nn.Module
    inputs: dict[str, torch.Tensor]
    forward: Callable
    """Takes the inputs in order, and gives the one output."""
    changed: Callable

    def run(self):
        return self.forward(*self.inputs.values())


def choice_changed(actual, reference):
    """Whether any row of logits picks another class."""
    picked = np.take_along_axis(reference["y"], actual["y"].argmax(-1)[..., None], -1)
    return bool((reference["y"].max(-1) - picked[..., 0] > CLEAR_LEAD).any())


def likeliest_changed(actual, reference):
    """Whether any row of probabilities picks another class."""
    return choice_changed(actual, {"y": np.log(reference["y"] + 1e-30)})


def neighbour_changed(actual, reference):
    """Whether any row's nearest other row is another one, by more than 0.01 in cosine."""

    def similarities(rows):
        rows = rows.reshape(-1, rows.shape[-1])
        rows = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30)
        return rows @ rows.T - 3 * np.eye(len(rows))

    before, after = similarities(reference["y"]), similarities(actual["y"])
    return bool((before.max(1) - before[np.arange(len(before)), after.argmax(1)] > 0.01).any())


def detections_changed(actual, reference):
    """Whether a score clearly crosses 0.5, or a detection's box moves to an IoU under 0.75."""
    before, after = reference["y"], actual["y"]
    lost = (before[..., 4:] > 0.55) & (after[..., 4:] < 0.5)
    gained = (before[..., 4:] < 0.45) & (after[..., 4:] > 0.5)
    found = before[..., 4:].max(-1) > 0.55
    old, new = before[found][:, :4], after[found][:, :4]
    sides = np.minimum(old[:, 2:], new[:, 2:]) - np.maximum(old[:, :2], new[:, :2])
    shared = sides.clip(0).prod(1)
    areas = (old[:, 2:] - old[:, :2]).prod(1) + (new[:, 2:] - new[:, :2]).prod(1)
    return bool(lost.any() or gained.any() or (shared < 0.75 * (areas - shared)).any())


def photos(side, count=6, mean=(0.485, 0.456, 0.406), spread=(0.229, 0.224, 0.225)):
    images = [Image.fromarray(getattr(data, name)()).convert("RGB") for name in PHOTOS[:count]]
    pixels = np.stack([image.resize((side, side)) for image in images]) / 255
    return torch.tensor((pixels - mean) / spread, dtype=torch.float32).permute(0, 3, 1, 2)


def speech(sentence):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "speech.wav"
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, sentence], check=True)
        rate, samples = wavfile.read(path)
    return resample_poly(samples / 32768, 16000, rate).astype(np.float32)


def tokens(name):
    batch = hf.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    return {"ids": batch.input_ids, "mask": batch.attention_mask}


def resnet(name):
    model = timm.create_model(name, pretrained=True)
    return Subject(model, {"x": photos(224)}, model, choice_changed)


def vit():
    model = hf.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    inputs = {"x": photos(224, 4, 0.5, 0.5)}
    return Subject(model, inputs, lambda x: model(x).logits.softmax(-1), likeliest_changed)


def resnet50_v15():
    model = hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return Subject(
        model, {"x": photos(224, 4)}, lambda x: model(x).logits.softmax(-1), likeliest_changed
    )


def reranker():
    """One score for each passage, in a column. The answer is their order."""
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    model = hf.AutoModelForSequenceClassification.from_pretrained(name)
    questions = ["When does the boat leave?"] * len(SENTENCES)
    batch = hf.AutoTokenizer.from_pretrained(name)(
        questions, SENTENCES, padding=True, return_tensors="pt"
    )
    inputs = {"ids": batch.input_ids, "mask": batch.attention_mask, "types": batch.token_type_ids}

    def changed(actual, reference):
        before, after = (each["y"] - each["y"].T for each in (reference, actual))
        return bool(((before > CLEAR_LEAD) & (after <= 0)).any())

    return Subject(model, inputs, lambda *tensors: model(*tensors).logits, changed)


def text_classifier(kind, name):
    model, inputs = kind.from_pretrained(name), tokens(name)
    return Subject(model, inputs, lambda ids, mask: model(ids, mask).logits, choice_changed)


def detr(side, first=0):
    """Rows of four corners in pixels beside 91 scores, as YOLO's exports have them."""
    model = hf.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def run(pixels):
        output = model(pixels)
        centres, sizes = output.pred_boxes.split(2, -1)
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], -1) * side
        return torch.cat([corners, output.logits.softmax(-1)[..., :-1]], -1)

    return Subject(model, {"x": photos(side, first + 2)[first:]}, run, detections_changed)


def text_embedder(name, pooled):
    model, inputs = hf.AutoModel.from_pretrained(name), tokens(name)

    def run(ids, mask):
        states = model(ids, mask).last_hidden_state
        if not pooled:
            return states
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1) / mask.sum(1, True))

    def pool(outputs):
        mask = inputs["mask"].numpy()[..., None]
        return outputs if pooled else {"y": (outputs["y"] * mask).sum(1)}

    return Subject(model, inputs, run, lambda a, r: neighbour_changed(pool(a), pool(r)))


def dinov2():
    model, pixels = hf.AutoModel.from_pretrained("facebook/dinov2-small"), photos(224)
    return Subject(model, {"x": pixels}, lambda x: model(x).pooler_output, neighbour_changed)


def decoder(name):
    model = hf.AutoModelForCausalLM.from_pretrained(name).float()
    ids = hf.AutoTokenizer.from_pretrained(name)(" ".join(SENTENCES[:3]), return_tensors="pt")
    return Subject(
        model,
        {"ids": ids.input_ids},
        lambda x: model(x, attention_mask=torch.ones_like(x), use_cache=False).logits,
        choice_changed,
    )


def whisper(name, sentence):
    """The logits of each next token of a transcript, with the suppressed tokens masked."""
    model = hf.WhisperForConditionalGeneration.from_pretrained(name)
    processor = hf.WhisperProcessor.from_pretrained(name)
    features = processor(speech(sentence), sampling_rate=16000, return_tensors="pt")
    processor.tokenizer.set_prefix_tokens("en", "transcribe")
    ids = processor.tokenizer(" " + sentence, return_tensors="pt").input_ids[:, :-1]
    mask = torch.zeros(model.config.vocab_size)
    mask[model.generation_config.suppress_tokens] = MASKED

    def run(x, ids):
        return (
            model(
                x,
                decoder_input_ids=ids,
                decoder_attention_mask=torch.ones_like(ids),
                use_cache=False,
            ).logits
            + mask
        )

    return Subject(model, {"x": features.input_features, "ids": ids}, run, choice_changed)


def wav2vec2(sentence):
    model = hf.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    audio = torch.from_numpy(speech(sentence))[None]
    audio = (audio - audio.mean()) / audio.std()

    def letters(outputs):
        picked = outputs["y"][0].argmax(-1)
        return [letter for letter in picked[np.diff(picked, prepend=-1) != 0] if letter]

    def changed(actual, reference):
        return choice_changed(actual, reference) and letters(actual) != letters(reference)

    return Subject(model, {"x": audio}, lambda x: model(x).logits, changed)


SUBJECTS = {
    "resnet18": partial(resnet, "resnet18.a1_in1k"),
    "sst2": partial(
        text_classifier,
        hf.AutoModelForSequenceClassification,
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ),
    "detr": partial(detr, 384),
    "minilm": partial(text_embedder, "sentence-transformers/all-MiniLM-L6-v2", pooled=True),
    "distilgpt2": partial(decoder, "distilbert/distilgpt2"),
    "whisper": partial(whisper, "openai/whisper-tiny", SENTENCES[1]),
    "resnet50": partial(resnet, "resnet50.a1_in1k"),
    "vit": vit,
    "ner": partial(text_classifier, hf.AutoModelForTokenClassification, "dslim/bert-base-NER"),
    "detr_ranked": partial(detr, 448),
    "e5": partial(text_embedder, "intfloat/e5-small-v2", pooled=False),
    "dinov2": dinov2,
    "gpt2": partial(decoder, "openai-community/gpt2"),
    "wav2vec2": partial(wav2vec2, SENTENCES[2]),
    "resnet50_v15": resnet50_v15,
    "reranker": reranker,
    "detr_other": partial(detr, 416, first=2),
    "detr_other_ranked": partial(detr, 352, first=4),
}
