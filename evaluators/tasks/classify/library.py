"""What `classify` and Transformers' pipelines are both asked as a checkpoint is exported."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from routetune.evaluators.tasks.base import Question

Classes = list[dict[str, Any]]


def of_texts(task: Any, model: Any, tokenizer: Any, texts: Sequence[str]) -> Iterator[Question]:
    """Single texts and pairs. Ours share their batches, and the pipeline takes each alone."""
    import transformers

    reader = transformers.TextClassificationPipeline(model=model, tokenizer=tokenizer, device="cpu")
    prompt = task.processor.text.prefix  # That of a cross-encoder, which the pipeline cannot know.

    def ours(items: Sequence[Any]) -> list[Classes]:
        return list(map(_by_label, task.classify(items, top_k=None, truncate=True)))

    def theirs(items: Sequence[Any]) -> list[Classes]:
        given = [
            prompt + item
            if isinstance(item, str)
            else {"text": prompt + item[0], "text_pair": item[1]}
            for item in items
        ]
        return list(map(_by_label, reader(given, top_k=None, truncation=True)))

    for items in (list(texts), [(text, texts[0]) for text in texts]):
        yield items, partial(ours, items), partial(theirs, items)


def of_images(task: Any, model: Any, processor: Any, images: Sequence[Any]) -> Iterator[Question]:
    """Only the scores count, since we give ImageNet's classes their full names."""

    def ours(image: Any) -> list[float]:
        return [each["score"] for each in task.classify(image, top_k=5)]

    def theirs(image: Any) -> list[float]:
        outputs = model(processor.batch(image))
        if not isinstance(outputs, Mapping):  # timm has no pipeline.
            scores = outputs[0].softmax(0) if outputs.numel() > 1 else outputs[0].sigmoid()
            return sorted(scores.tolist(), reverse=True)[:5]
        import transformers

        reader = transformers.ImageClassificationPipeline(model=model, device="cpu")
        return [each["score"] for each in reader.postprocess(outputs, top_k=5)]

    for image in images:
        yield "a picture", partial(ours, image), partial(theirs, image)


def _by_label(classes: Classes) -> Classes:
    """Near-ties may be ranked either way."""
    return sorted(classes, key=lambda each: (each["label"], each["score"]))
