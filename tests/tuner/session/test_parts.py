"""Models in parts, from their files and raw data to a bundle, on the real runtime."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import routetune
from routetune import InputError
from routetune.api.list_sweeps import list_sweeps
from routetune.cli import views
from support import parts

TEXTS = ["the cat sat", "a dog ran on the mat", "the mat"]
QUICK = {"device": "cpu", "jobs": 1, "routes": "fusion=all"}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A project in which a speech model was swept, after one interruption in its second part."""
    project = tmp_path_factory.mktemp("project")
    parts.whisper_model(project / "model")
    for number, text in enumerate(["the cat sat", "dog ran", "on the mat"]):
        parts.clip(project / "clips" / f"{number}.wav", parts.tones(text, 44_100), 44_100)
        (project / "clips" / f"{number}.txt").write_text(text.replace("dog", "Dogs") + ".\n")
    seen = []

    def interrupt(progress):
        seen.append(progress.doing.partition(":")[0])
        if progress.finished and {"The encoder", "The decoder"} <= set(seen):
            raise KeyboardInterrupt

    options = {**QUICK, "inputs": project / "clips", "score": "wer", "workdir": project / ".tune"}
    with pytest.raises(KeyboardInterrupt):
        routetune.sweep(project / "model", on_progress=interrupt, **options)
    stopped = routetune.show(workdir=project / ".tune")
    routetune.resume(workdir=project / ".tune")
    routetune.export(output=project / "model.bundle", format="bundle", workdir=project / ".tune")
    return project, stopped


@pytest.fixture
def project(swept, tmp_path):
    shutil.copytree(swept[0], tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_the_latest_sweep_is_the_whole_and_resumes(swept, project, capsys):
    result = routetune.show()
    assert (swept[1].id, swept[1].state, result.state) == (result.id, "incomplete", "complete")
    assert (result.samples, result.reference_score, result.winner.score) == (3, 1 / 8, 1 / 8)
    document = result.to_json()
    assert {part["name"] for part in document["parts"]} == {"encoder", "decoder"}
    assert sum(part["share"] for part in document["parts"]) == pytest.approx(1)
    assert all(routetune.show(part["sweep"]).winner for part in document["parts"])
    (row,) = list_sweeps()["sweeps"]
    assert (row["sweep"], row["trials"]) == (result.id, 3)
    views.sweep(document, lambda *words: " ".join(words))
    assert "--format bundle" in capsys.readouterr().out
    assert "From raw data to text" in routetune.write_report(output="report.html").read_text()


def test_a_bundle_transcribes_whatever_form_the_audio_has(project):
    stereo = np.stack([parts.tones("dog sat", 22_050)] * 2, axis=1)
    path = parts.clip(project / "stereo.flac", stereo, 22_050)
    with routetune.load("model.bundle") as engine:
        assert engine.transcribe([path, path.read_bytes()]) == ["dog sat"] * 2
        assert engine.transcribe(stereo.T, sample_rate=22_050, language="German") == "dog sat"
        assert engine.transcribe(np.int16(parts.tones("mat") * 32767)) == "mat"
        long = parts.tones("the cat sat - on the mat")
        assert engine.transcribe(long).startswith("the cat sat on")
        with pytest.raises(InputError, match="no language 'french'. It has de, en"):
            engine.transcribe(path, language="french")
        with pytest.raises(InputError, match="Call `transcribe`"):
            engine.generate("the cat")
    with pytest.raises(InputError, match="closed"):
        engine.transcribe(path)


def test_a_bundle_is_verified_as_a_whole(project):
    assert routetune.verify("model.bundle", model="model")["loss"] == 0
    with pytest.raises(routetune.BundleError, match="2 parts"):
        routetune.verify("model.bundle", model="clips")
    with zipfile.ZipFile("model.bundle") as old, zipfile.ZipFile("cut.bundle", "w") as new:
        for name in set(old.namelist()) - {"decoder.bundle"}:
            new.writestr(name, old.read(name))
    with pytest.raises(routetune.BundleError, match="'decoder.bundle' is missing"):
        routetune.load("cut.bundle")


def test_a_bundle_is_exported_once_the_parts_files_are_gone(swept, project):
    shutil.rmtree("model")
    (swept[0] / "model").rename(swept[0] / "away")
    try:
        routetune.export(output="again.bundle", format="bundle")
    finally:
        (swept[0] / "away").rename(swept[0] / "model")
    assert routetune.verify("again.bundle")["loss"] == 0


def test_commands_for_one_file_name_the_parts(project):
    part = routetune.show().to_json()["parts"][0]["sweep"]
    for command in (routetune.profile, routetune.explain, routetune.recheck, routetune.compare):
        with pytest.raises(InputError, match=f"in parts.*{part}"):
            command()
    with pytest.raises(InputError, match="Add --format bundle"):
        routetune.export(output="best.onnx")


def test_parts_are_removed_only_with_their_whole(project):
    result = routetune.show()
    own = [part["sweep"] for part in result.to_json()["parts"]]
    with pytest.raises(InputError, match=f"a part of sweep {result.id}"):
        routetune.remove(own[0])
    assert routetune.clean()["removed"] == []
    routetune.export(output="again.bundle", format="bundle")
    assert sorted(routetune.clean(older_than=1e-3, dry_run=True)["removed"]) == sorted(
        [result.id, *own]
    )
    assert sorted(routetune.remove(result)["removed"]) == sorted([result.id, *own])
    assert not [*Path(".tune/engines").iterdir(), *Path(".tune/prepared").iterdir()]


def test_an_optimum_export_generates_and_its_parts_serve_another_bound(tmp_path):
    parts.echo_model(tmp_path / "model", "merged")
    Path("texts.txt").write_text("\n".join(TEXTS))
    first = routetune.sweep("model", inputs="texts.txt", **QUICK)
    looser = routetune.sweep("model", inputs="texts.txt", score="wer", max_drop="5%", **QUICK)
    assert looser.id != first.id and looser.to_json()["parts"] == first.to_json()["parts"]
    assert routetune.remove(first)["removed"] == [first.id]
    with routetune.load(routetune.export(output="model.bundle", format="bundle")) as engine:
        assert engine.generate(TEXTS) == TEXTS
        assert engine.generate([2, 5, 6, 3]) == [5, 6, 3]
        assert list(engine.stream("the cat sat", max_new_tokens=2)) == ["the", " cat"]
        assert engine.generate("the cat sat", stop=" sat") == "the cat"
        with pytest.raises(InputError, match="no token 99"):
            engine.generate([99])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give texts or clips with --inputs"),
        ({"inputs": "texts.txt", "dim": "batch=8"}, "takes no --dim"),
        ({"inputs": "texts.txt", "score": "cosine"}, "Use --score wer"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, options, message):
    parts.echo_model(tmp_path / "model")
    Path("texts.txt").write_text("\n".join(TEXTS))
    with pytest.raises(InputError, match=message):
        routetune.sweep("model", **options)
