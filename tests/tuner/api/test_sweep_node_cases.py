import json
import random

import pytest

from support.cli import TESTS
from support.onnx_cases import cases, outcome

# Those of the hundred that had a winner with onnx 1.24, each with its opsets. Add, never remove.
WON = json.loads((TESTS / "data/node-case-winners.json").read_text())


def opsets(case):
    return [each.version for each in case.model.opset_import]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_hundred_end_in_a_right_winner_or_a_reason_and_no_winner_is_lost(tmp_path):
    # A release of onnx moves some cases to an opset that no runtime has yet.
    must_win = [case for case in cases() if WON.get(case.name) == opsets(case)]
    assert len(must_win) >= 50
    chosen = {case.name: case for case in (*random.Random(0).sample(cases(), 100), *must_win)}
    ends = {name: outcome(case, tmp_path / name) for name, case in chosen.items()}
    assert all(why for _, why in ends.values())
    assert {case.name: ends[case.name] for case in must_win if ends[case.name][0] != "winner"} == {}
