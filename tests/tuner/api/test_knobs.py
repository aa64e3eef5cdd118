"""The list of knobs for a model."""

from routetune.api.knobs import knobs
from routetune.configs.settings import make_settings
from support.models import build, normal, save


def test_a_model_with_open_dimensions_needs_no_sizes(tmp_path):
    model = build(
        "(float[N,3,H,?] x, float[H] k, int64[1] end) => (float[N,8,?,?] y, float[?] z)",
        """a = Conv(x, w) y = BatchNormalization(a, gain, gain, gain, variance)
        z = Slice(k, start, end)""",
        w=normal(8, 3, 3, 3),
        gain=normal(8),
        variance=abs(normal(8)),
        start=[0],
    )
    settings = make_settings(None, {"model": save(model, tmp_path / "m.onnx"), "device": "cpu"})
    assert "fold_batchnorm" in [knob["name"] for knob in knobs(settings)["knobs"]]
