"""A model in parts as one task, in this process."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import routetune
from routetune import InputError
from routetune.configs.settings import make_settings
from routetune.evaluators import backends, tasks
from routetune.evaluators.backends.program import EngineFile, Program
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate import preparation
from routetune.evaluators.generation.unpadded_batch import UnpaddedBatch
from routetune.evaluators.model import layout
from routetune.evaluators.tasks.inspection import inspect
from routetune.evaluators.tasks.preparing import prepare
from support import parts, raw_data

TEXTS = ["the cat sat", "a dog ran on the mat", "the mat"]
FORMS = ["own", "merged", "split"]


def recorded(model, **options):
    Path("texts.txt").write_text("\n".join(TEXTS))
    settings = make_settings(None, {"model": model, "inputs": "texts.txt", **options})
    settings = prepare(settings, [model], Path("store"))
    workload = Workload(Path("workload"), inspect(settings))
    preparation.prepare(settings, workload)
    return workload


@pytest.mark.parametrize(
    ("form", "stepper", "least"),
    [("own", "decoder", 0), ("merged", "decoder", 0), ("split", "decoder_with_past", 1)],
)
def test_each_form_is_recorded_over_all_its_lengths(tmp_path, form, stepper, least):
    workload = recorded(parts.echo_model(tmp_path / "model", form), calibration="texts.txt")
    assert [workload.reference(index)["text"][0] for index in range(3)] == TEXTS

    def lengths(part, name, axis):
        calls = (workload.folder / "inputs" / part).iterdir()
        return {np.load(path)[name].shape[axis] for path in calls}

    assert lengths("encoder", "input_ids", 1) == {1, 4, 5, 8, 12}
    past = lengths(stepper, "past_key_values.0.decoder.key", 2)
    assert (min(past), max(past)) == (least, 15)
    assert len(list((workload.folder / "calibration" / "encoder").iterdir())) == 3


def as_on_a_gpu(model, *, takes_batches):
    workload = recorded(model)
    (cpu,) = backends.candidates("onnxruntime", "cpu")
    files = {name: EngineFile(cpu, path, {}, path) for name, path in layout.files_in(model).items()}
    program = Program.open(files)
    for runner in program.values():
        runner.is_on_host = False
    decoder = replace(workload.info.parts["decoder"], takes_batches=takes_batches)
    info = replace(workload.info, parts={**workload.info.parts, "decoder": decoder})
    return closing(tasks.of(info)(program, info, workload.folder))


@pytest.mark.parametrize("form", [*FORMS, "batching"])
def test_the_cache_may_stay_in_the_devices_memory(tmp_path, form):
    model = parts.echo_model(tmp_path / "model", form)
    with as_on_a_gpu(model, takes_batches=form == "batching") as task:
        task.warm_shapes()
        assert task.generate(TEXTS) == TEXTS
        batch = task.shared.scheduler._batch
        assert isinstance(batch, UnpaddedBatch) and len(batch._rows) == 1 + 3 * (form == "batching")
        assert task.generate(TEXTS * 7) == TEXTS * 7


def test_a_gpu_s_encoder_gets_only_the_lengths_that_it_was_warmed_at(tmp_path):
    model = parts.echo_model(tmp_path / "model", "batching")
    raw_data.tokenizer(model, model_max_length=40)
    with as_on_a_gpu(model, takes_batches=True) as task:
        encoder, lengths = task.program["encoder"], []
        infer = encoder.infer
        encoder.infer = lambda given: lengths.append(given["input_ids"].size) or infer(given)
        task.warm_shapes()
        assert set(lengths) == {16, 32, 40}
        lengths.clear()
        prompts = [[2, 4, 5, 6, *[7] * more] for more in (0, 13, 30)]
        assert task.generate(prompts, max_new_tokens=6) == [
            [4, 5, 6, 6, 6, 6],
            *[[4, 5, 6, 7, 7, 7]] * 2,
        ]
        assert lengths == [16, 32, 40]


@pytest.mark.parametrize("form", ["own", "unmasked"])
def test_no_batch_is_recorded_of_a_decoder_that_would_answer_it_wrongly(tmp_path, form):
    assert not (recorded(parts.echo_model(tmp_path / "model", form)).folder / "batches").exists()


def test_requests_that_wait_together_share_their_steps(tmp_path):
    Path("texts.txt").write_text("\n".join(TEXTS))
    model = parts.echo_model(tmp_path / "model", "batching")
    routetune.sweep(model, "fusion=all", inputs="texts.txt", device="cpu", jobs=1)
    with routetune.load(routetune.export(output="m.bundle", format="bundle")) as engine:
        decoder, rows = engine._task.program["decoder"], []
        infer = decoder.infer
        decoder.infer = lambda inputs: rows.append(len(inputs["input_ids"])) or infer(inputs)
        assert engine.generate(TEXTS) == TEXTS
        assert rows == [1, 1, 1, 3, 3, 2, 1, 1, 1]
        early = engine.stream(TEXTS[1])
        first = next(early) + next(early)
        assert engine.generate(TEXTS * 7) == TEXTS * 7 and max(rows) == 16
        assert first + "".join(early) == TEXTS[1]


def test_a_prompt_is_cut_only_when_that_is_asked_for(tmp_path):
    model = parts.echo_model(tmp_path / "model", "own")
    workload = recorded(model, prompt_tokens=5)
    (cpu,) = backends.candidates("onnxruntime", "cpu")
    files = {name: EngineFile(cpu, path, {}, path) for name, path in layout.files_in(model).items()}
    with closing(
        tasks.of(workload.info)(Program.open(files), workload.info, workload.folder)
    ) as task:
        with pytest.raises(InputError, match="index 1 is refused. .* 8 tokens.* truncate=True"):
            task.generate(TEXTS)
        assert task.generate(TEXTS, truncate=True) == ["the cat sat", "a dog ran", "the mat"]


def test_a_model_that_asks_for_beams_is_refused(tmp_path):
    model = parts.echo_model(tmp_path / "model", "own")
    (model / "generation_config.json").write_text('{"num_beams": 4}')
    with pytest.raises(InputError, match="sets num_beams to 4"):
        recorded(model)


def test_a_decoder_without_a_cache_is_refused(tmp_path):
    model = parts.echo_model(tmp_path / "model", "split")
    (model / "decoder_with_past_model.onnx").unlink()
    with pytest.raises(InputError, match="ends in -with-past"):
        recorded(model)


def test_two_decoders_are_preferred_to_the_merged_one():
    names = ["encoder", "decoder", "decoder_with_past"]
    files = [f"onnx/{name}_model.onnx" for name in names]
    merged = "onnx/decoder_model_merged.onnx"
    assert list(layout.among([*files, merged]).values()) == files
    assert list(layout.among([*files[:2], merged]).values()) == [files[0], merged]
    assert layout.among([*files[1:], merged]) == {}
