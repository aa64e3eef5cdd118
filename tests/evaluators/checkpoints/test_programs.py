"""An `nn.Module`, and the files of `torch.export`. They need the `torch` extra."""

import numpy as np
import pytest

import routetune
from routetune.session import resolving

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
ONE_ROUTE = {"device": "cpu", "max_trials": 1, "jobs": 1}


class Scorer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Dropout(0.5))

    def forward(self, features, bias):
        return {"scores": self.layers(features) + bias}


@pytest.fixture(autouse=True)
def in_this_process(tmp_path, monkeypatch):
    """A worker would import PyTorch again for each test."""
    monkeypatch.setattr(resolving, "run_here", lambda job, settings: job.run())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("HF_HUB_OFFLINE", "TORCH_FORCE_WEIGHTS_ONLY_LOAD"):
        monkeypatch.setenv(name, "1")  # An export sets them for its worker.
    torch.manual_seed(0)


def test_a_module_is_tuned_for_inference_and_left_as_it_was():
    module = Scorer()
    example = {"features": torch.randn(2, 4), "bias": torch.randn(2, 3)}
    first = routetune.sweep(module, example_inputs=example, dim="batch=1,2,5", **ONE_ROUTE)
    again = routetune.sweep(module, example_inputs=example, dim="batch=1,2,5", **ONE_ROUTE)
    assert again.id == first.id
    assert module.layers[1].training
    inputs = {"features": torch.randn(5, 4), "bias": torch.randn(5, 3)}
    with routetune.load(routetune.export(output="model.bundle", format="bundle")) as engine:
        scores = engine.run(inputs)["scores"]
    np.testing.assert_allclose(scores, module.eval()(**inputs)["scores"].detach(), atol=1e-5)


def test_a_saved_program_is_timed_at_its_examples_shapes():
    sizes = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
    example = (torch.randn(3, 7, 4),)
    program = torch.export.export(torch.nn.Linear(4, 2), example, dynamic_shapes=sizes)
    torch.export.save(program, "model.pt2")
    shapes = routetune.sweep("model.pt2", **ONE_ROUTE).to_json()["shapes"]
    assert list(shapes["opt"].values()) == [[3, 7, 4]]


def test_what_cannot_be_traced_or_read_is_named(tmp_path):
    with pytest.raises(routetune.InputError, match="Add example_inputs"):
        routetune.sweep(Scorer())
    with pytest.raises(routetune.InputError, match="cannot trace Scorer"):
        routetune.sweep(Scorer(), example_inputs=(torch.ones(2, 9), torch.ones(2, 3)))
    (tmp_path / "model.pt2").write_bytes(b"PK")
    with pytest.raises(routetune.InputError, match="cut off, or is no program"):
        routetune.sweep("model.pt2")
