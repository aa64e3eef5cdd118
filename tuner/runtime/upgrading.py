"""Reads a manifest of any release into today's form, so that no other code knows the older ones."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from routetune.configs import encoding
from routetune.evaluators import tasks
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model.specs import ModelInfo, Part
from routetune.evaluators.tasks.encoder_decoder.base import SIGNATURE, SOURCE, TEXT
from routetune.evaluators.tasks.encoder_decoder.examples import Examples
from routetune.storage.manifest import Manifest

_FIRST_PARTS_FORMAT = 2


def read(document: Mapping[str, Any], folder: Path, parts: Mapping[str, Manifest]) -> Manifest:
    """The manifest of the bundle that is unpacked in this folder."""
    if "task" in document.get("info", ()):
        return encoding.from_json(document, Manifest)
    if document["format"] == _FIRST_PARTS_FORMAT:
        document = _as_whole(document, folder, parts)
    elif document["info"]["decoder"]:
        document = _as_generating(document)
    manifest = encoding.from_json(document, Manifest)
    info = replace(manifest.info, task=tasks.recognise(manifest.info, folder))
    return replace(manifest, info=info)


def _as_generating(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """A decoder that states its context was judged by means. Any other has that of its profiles."""
    info, decoder = document["info"], document["info"]["decoder"]
    if decoder.get("max_context"):
        checks = [{**c, "is_mean": c["name"] in ("top1", "kl")} for c in document["checks"]]
        return {**document, "checks": checks}
    (prefill, decode), past = info["profiles"], next(iter(decoder["cache"]))
    context = decode["max"][past][prefill["max"][past].index(0)] + 2
    return {**document, "info": {**info, "decoder": {**decoder, "max_context": context}}}


def _as_whole(
    document: Mapping[str, Any], folder: Path, parts: Mapping[str, Manifest]
) -> Mapping[str, Any]:
    """That format left the description to the parts, and held its samples as examples."""
    own = {name: Part(each.info.inputs, each.info.outputs) for name, each in parts.items()}
    info = ModelInfo(*SIGNATURE, parts=own)
    examples = Examples(folder)
    for number, (example, answer) in enumerate(zip(examples, examples.labels or (), strict=True)):
        Workload(folder, info).write(number, {SOURCE: example[None]}, {TEXT: np.array([answer])})
    of_a_part = encoding.to_json(next(iter(parts.values())))
    return {**of_a_part, **document, "info": encoding.to_json(info), "checks": []}
