"""Samples for models with tables, masks and odd names."""

import numpy as np

from support.case_files import gated_inputs, prepared
from support.models import normal


def test_generated_integers_fill_their_tables_and_stay_inside():
    inputs = prepared("embedding_ids")[1].inputs(0)
    assert 0 <= inputs["a"].min() < 90 < inputs["a"].max() < 100
    assert set(inputs["b"].flat) == {0, 1}


def test_generated_masks_are_ones_then_zeros_both_full_and_padded():
    full, padded = (inputs["k"] for inputs in gated_inputs(prepared("masked_mean")[1]))
    assert full.all()
    assert padded[:, 0].all()
    assert not padded.all()
    assert (np.diff(padded) <= 0).all()


def test_odd_names_come_from_files_too():
    normal(3, 4).tofile("a.bin")
    np.save("b.npy", normal(3, 4))
    made = prepared("odd_names", inputs="'input:0':a.bin,file:b.npy")[1]
    assert np.array_equal(made.reference(0)["/head/out:0"], 2 * normal(3, 4))
    assert np.array_equal(made.reference(0)["_head_out_0"], normal(3, 4) ** 2)
