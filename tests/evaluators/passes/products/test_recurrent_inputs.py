import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.models import build, normal, operators
from support.rewriting import equivalent, offered

GATES = {"LSTM": 4, "GRU": 3}


def recurrent(kind, direction="forward", sizes="5,2", bias=True, states=False, more=""):
    ways, gates = (2 if direction == "bidirectional" else 1), 4 * GATES[kind]
    names = ["h", "c"] if kind == "LSTM" else ["h"]
    batch = sizes.split(",")[1]
    first = "".join(f", float[{ways},{batch},4] {name}0" for name in names) if states else ""
    last = ", ".join(f"float[?,?,?] {name}" for name in names)
    operands = ["x", "w", "r", "b" if bias else '""']
    if states:
        operands += ['""', *(f"{name}0" for name in names)]
    attributes = f'hidden_size=4, direction="{direction}"{more}'
    if kind == "GRU" and not more:
        attributes += ", linear_before_reset=1"
    return build(
        f"(float[{sizes},3] x{first}) => (float[?,?,?,?] y, {last})",
        f"y, {', '.join(names)} = {kind}<{attributes}>({', '.join(operands)})",
        w=normal(ways, gates, 3),
        r=normal(ways, gates, 4),
        b=normal(ways, 2 * gates),
    )


@given(
    st.sampled_from(list(GATES)),
    st.sampled_from(["forward", "reverse", "bidirectional"]),
    st.sampled_from(["5,3", "1,1", "T,N"]),
    st.booleans(),
    st.booleans(),
)
def test_every_output_is_as_it_was(kind, direction, sizes, bias, states):
    model = recurrent(kind, direction, sizes, bias, states)
    found = operators(equivalent(model, "recurrent_inputs", ranged=True))
    assert "Scan" in found and kind not in found


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("LSTM", ", clip=1.0"),
        ("LSTM", ", input_forget=1"),
        ("LSTM", ', activations=["Relu","Tanh","Tanh"]'),
        ("GRU", ", linear_before_reset=0"),
    ],
)
def test_a_layer_with_other_gates_is_left(kind, more):
    assert "recurrent_inputs" not in offered(recurrent(kind, more=more))
