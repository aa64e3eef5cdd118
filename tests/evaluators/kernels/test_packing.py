"""Encoders on packed tokens, against the model on the padded batch."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routetune.evaluators import backends
from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.steps.device import Gpu
from routetune.evaluators.errors import ModelError, RouteFailure
from routetune.evaluators.kernels import nvrtc
from routetune.evaluators.kernels.packing import layout, region
from routetune.evaluators.kernels.packing.call import PackedAttention
from routetune.evaluators.kernels.products.call import Product
from routetune.evaluators.kernels.views import FP8
from support.models import rel, run
from support.packing import LONGEST, batch, built, encoder
from support.steps import CACHE, Bench, kinds

MIXED = 5, LONGEST, 1, 17
GAPS = "0011101", "1", "0001", "1011"
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def two_rungs(request, monkeypatch):
    most = 512 if request.node.get_closest_marker("gpu") else 128
    monkeypatch.setattr(region, "MOST_TOKENS", most)


def require_same(runner, model, inputs, *, as_timed=False):
    found = (runner.infer_as_timed if as_timed else runner.infer)(inputs)["y"]
    expected = run(model, inputs)["y"]
    if expected.ndim == 3:
        expected *= inputs["attention_mask"][..., None]
    assert found.dtype == expected.dtype
    assert max(map(rel, found, expected)) < 1e-2


@slow
@pytest.mark.parametrize(
    ("end", "positions", "rewrites"),
    [("mean", "columns", ["pack_qkv"]), ("first", "counted", [])],
)
def test_any_mask_and_any_number_of_rows_give_the_model_s_answers(bench, end, positions, rewrites):
    model = encoder(end, positions)
    built(bench, model, *rewrites)
    lengths = np.random.default_rng(0).integers(1, LONGEST, 40).tolist()
    with bench.open() as runner:
        require_same(runner, model, batch(*MIXED), as_timed=True)
        for rows in ([3], GAPS, lengths, [1] * 70):
            require_same(runner, model, batch(*rows))
        assert runner.notes == []
        inputs = batch(*lengths)
        ids = inputs["input_ids"][inputs["attention_mask"] == 1]
        unpadded = runner.infer_packed({"input_ids": ids}, np.array(lengths))
        np.testing.assert_array_equal(unpadded["y"], runner.infer(inputs)["y"])


@slow
@pytest.mark.parametrize("term", ["bias", "band"])
def test_attention_by_distance_takes_padding_only_on_the_right(bench, term):
    model = encoder("tokens", term=term)
    attention = built(bench, model, "pack_qkv").steps[-4]
    assert (attention.before, attention.bias is None) == {"bias": (None, 0), "band": (2, 1)}[term]
    with bench.open() as runner:
        require_same(runner, model, batch(*MIXED), as_timed=True)
        with pytest.raises(ModelError, match="Pad on the right"):
            runner.infer(batch(*GAPS))


@slow
def test_products_run_in_fp8(bench):
    model, inputs = encoder(), batch(*MIXED)
    steps = built(bench, model, "pack_qkv", precision="fp8")
    assert {step.x.dtype for step in steps.steps if isinstance(step, Product)} == {FP8}
    with bench.open() as runner:
        assert rel(runner.infer_as_timed(inputs)["y"], run(model, inputs)["y"]) < 0.1


@slow
def test_a_row_s_answer_is_its_own_on_any_stream(bench):
    model = encoder()
    built(bench, model, "pack_qkv")
    batches = [batch(*[3 + seed] * (1 + seed % 4), "000", seed=seed) for seed in range(8)]
    with bench.open(streams="2") as runner, ThreadPoolExecutor(1 if bench.cuda else 4) as threads:
        for inputs, found in zip(batches, threads.map(runner.infer, batches), strict=True):
            assert rel(found["y"], run(model, inputs)["y"]) < 5e-3
            assert not found["y"][-1].any()
        runner.bind(batches[0])
        assert len(runner.time(4).latencies_ms) == 4
        layers = runner.layers(batches[0], 0)
        assert [each.nodes for each in layers if "Attention" in each.name] == [
            ("mixed1",),
            ("mixed2",),
        ]


@slow
def test_inputs_on_the_device_leave_the_outputs_there(bench):
    model, inputs = encoder(), batch(*MIXED)
    built(bench, model, "pack_qkv")
    with bench.open() as runner, closing(gpu.Stream()) as stream:
        ids = gpu.Buffer(inputs["input_ids"].shape, np.int64)
        ids.upload(inputs["input_ids"], stream)
        given = inputs | {"input_ids": DeviceTensor(ids.address, ids.shape, ids.dtype)}
        found = gpu.download(runner.infer(given)["y"].tensor)
        ids.free()
    assert rel(found, run(model, inputs)["y"]) < 5e-3


@slow
def test_a_second_load_compiles_and_times_nothing_at_any_rung(bench, monkeypatch):
    model = encoder()
    built(bench, model, "pack_qkv")
    bench.open().thing.close()
    saved = CACHE.read_bytes()
    monkeypatch.delattr(nvrtc, "compiled")
    monkeypatch.delattr(Gpu, "fastest")
    with bench.open(cuda_graph="off") as runner:
        require_same(runner, model, batch(*MIXED), as_timed=True)
    assert len(CACHE.read_bytes()) == len(saved)


@slow
def test_the_gate_sees_a_rung_that_its_samples_would_not_reach(on_host, monkeypatch):
    model, inputs, prepare = encoder(), batch(5, 9), PackedAttention.prepare

    def idle_in_the_largest(call, *arguments):
        return prepare(call, *arguments) if call.out.shape[1] == 64 else lambda place: None

    built(on_host, model)
    monkeypatch.setattr(PackedAttention, "prepare", idle_in_the_largest)
    with on_host.open() as runner:
        require_same(runner, model, inputs)
        assert not rel(runner.infer_as_timed(inputs)["y"], run(model, inputs)["y"]) < 0.1


def test_rungs_share_their_weights_and_the_plan_of_their_head():
    steps = built(Bench(backends.named("tensorrt-rtx")), encoder(), "pack_qkv")
    block = "PackedAttention Product Norm"
    assert kinds(steps) == f"Lookup Lookup Product Offsets {block} Product {block} RowSums Plan"
    assert [rung.inputs[layout.COLUMNS].shape for rung in (*steps.smaller, steps)] == [
        (1, 64),
        (1, 128),
    ]
    assert len(steps.plans) == 1 and len(steps.weights) == 5


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"end": "max"}, "'y' reads several tokens"),
        ({"end": "unmasked"}, "'y' reads several tokens"),
        ({"end": "running"}, "'y' reads several tokens"),
        ({"positions": "from the end"}, "reads several tokens"),
        ({"term": "inverted"}, "does not just hide the padding"),
    ],
)
def test_a_model_that_would_answer_otherwise_is_refused(form, cause):
    with pytest.raises(RouteFailure, match=f"cannot be packed: .*{cause}"):
        built(Bench(backends.named("tensorrt-rtx")), encoder(**form))


PLAIN = layout.Packing("attention_mask", 9, ("input_ids",), None, (), False)


@given(st.lists(st.text("01", min_size=1, max_size=9), min_size=1, max_size=20), st.integers(1, 5))
def test_cutting_keeps_every_token_in_its_row(masks, most_rows):
    inputs = batch(*masks)
    whole, places = layout.Batch.of(PLAIN, inputs)
    parts = list(whole.cut(most_rows, 12))
    assert all(len(each.lengths) <= most_rows for each in parts)
    assert all(each.size == each.lengths.sum() <= 12 for each in parts)
    ids, mask = (
        np.concatenate([each.tokens["input_ids"] for each in parts]),
        inputs["attention_mask"],
    )
    assert (layout.unpacked(ids, places, mask.shape) * mask == inputs["input_ids"] * mask).all()
    assert np.concatenate([each.real for each in parts]).tolist() == mask.sum(axis=1).tolist()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (batch("121"), "only ones for tokens and zeros for padding"),
        (batch(10), "rows of 10 tokens, and the engine takes 1 to 9"),
        (batch(3) | {"input_ids": np.ones((1, 4), int)}, "Give them one shape"),
    ],
)
def test_a_batch_that_cannot_be_packed_is_refused(inputs, message):
    with pytest.raises(ModelError, match=message):
        layout.Batch.of(PLAIN, inputs)
