"""The recording of each part's inputs, in this process."""

import json
from pathlib import Path

import numpy as np
import pytest

from routetune import InputError
from routetune.configs.settings import make_settings
from routetune.evaluators.model import layout
from routetune.evaluators.parts.preparing import prepare
from routetune.workers.recording_jobs import RecordParts
from support import parts

TEXTS = ["the cat sat", "a dog ran on the mat", "the mat"]


def record(model, **options):
    Path("texts.txt").write_text("\n".join(TEXTS))
    settings = make_settings(None, {"model": model, "inputs": "texts.txt", **options})
    RecordParts(prepare(settings, [model], Path("store")), Path("store/recorded")).run()
    return Path("store/recorded")


@pytest.mark.parametrize(
    ("form", "stepper", "least"),
    [("own", "decoder", 0), ("merged", "decoder", 0), ("split", "decoder_with_past", 1)],
)
def test_each_form_is_recorded_over_all_its_lengths(tmp_path, form, stepper, least):
    folder = record(parts.echo_model(tmp_path / "model", form), calibration="texts.txt")
    assert json.loads((folder / "recording.json").read_text())["answers"] == TEXTS

    def lengths(part, name, axis):
        return {np.load(path)[name].shape[axis] for path in (folder / "inputs" / part).iterdir()}

    assert lengths("encoder", "input_ids", 1) == {1, 4, 5, 8, 12}
    past = lengths(stepper, "past_key_values.0.decoder.key", 2)
    assert (min(past), max(past)) == (least, 15)
    assert len(list((folder / "calibration" / "encoder").iterdir())) == 3


def test_a_decoder_without_a_cache_is_refused(tmp_path):
    model = parts.echo_model(tmp_path / "model", "split")
    (model / "decoder_with_past_model.onnx").unlink()
    with pytest.raises(InputError, match="ends in -with-past"):
        record(model)


def test_two_decoders_are_preferred_to_the_merged_one():
    names = ["encoder", "decoder", "decoder_with_past"]
    files = [f"onnx/{name}_model.onnx" for name in names]
    merged = "onnx/decoder_model_merged.onnx"
    assert list(layout.among([*files, merged]).values()) == files
    assert list(layout.among([*files[:2], merged]).values()) == [files[0], merged]
    assert layout.among([*files[1:], merged]) == {}
