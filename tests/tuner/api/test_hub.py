"""Models named as `hf:owner/name`."""

import sys
from types import SimpleNamespace

import pytest

import routetune
from routetune.configs.settings import make_settings
from routetune.session import hub


@pytest.mark.parametrize(
    ("written", "fetched"),
    [
        ("hf:owner/name", ["onnx/model.onnx", "onnx/model.onnx_data"]),
        ("hf:owner/name/model_q4.onnx", ["onnx/model_q4.onnx"]),
        ("hf:owner/name/model_q5.onnx", "Did you mean 'onnx/model_q4.onnx'"),
        ("hf:owner/../x", "names no model"),
    ],
)
def test_the_hubs_files_are_chosen(monkeypatch, tmp_path, written, fetched):
    listed, asked = (
        ["README.md", "onnx/model.onnx", "onnx/model.onnx_data", "onnx/model_q4.onnx"],
        [],
    )
    client = SimpleNamespace(
        list_repo_files=lambda repository: listed,
        hf_hub_download=lambda repository, name, local_dir: asked.append(name),
    )
    monkeypatch.setitem(sys.modules, "huggingface_hub", client)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    settings = make_settings(None, {"model": written})
    if isinstance(fetched, str):
        with pytest.raises(routetune.InputError, match=fetched):
            hub.fetched(settings)
    else:
        assert hub.fetched(settings).model == tmp_path / "routetune/hub/owner/name" / fetched[0]
        assert asked == fetched
