import onnx
import onnx_ir as ir
import pytest

from routetune.evaluators.passes.precision.repair import Suspect, barrier_after, changed, repair
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import find_suspects, transform
from support.models import build, normal, operators, rel, run, save, signature, workload
from support.rewriting import equivalent, offered

BODY = (
    "conv = Conv<group=4>(x, w) norm = LayerNormalization(conv, g) p = MatMul(norm, v) y = Neg(p)"
)


def layers(batch=2, body=BODY):
    weights = {"w": normal(4, 1, 1, 1), "g": normal(5), "v": normal(5, 5), "u": normal(4, 2, 1, 1)}
    return build(signature(4, x=(batch, 4, 3, 5)), body, **weights)


@pytest.mark.parametrize("batch", [1, 2, "N"])
@pytest.mark.parametrize(("name", "place"), [("barrier_depthwise", 1), ("barrier_norms", 2)])
def test_a_barrier_changes_no_value(name, place, batch):
    assert operators(equivalent(layers(batch), name, tolerance=1e-30))[place] == "Gather"


def test_no_barrier_follows_a_grouped_convolution_or_a_last_node():
    model = layers(body="conv = Conv<group=2>(x, u) y = LayerNormalization(conv, g)")
    assert not {"barrier_depthwise", "barrier_norms"} & offered(model)


def test_a_repairs_barriers_leave_the_inputs_and_outputs_and_round_no_wide_node(tmp_path):
    made = workload(path := save(layers(), tmp_path / "m.onnx"))
    suspects = find_suspects(path, Recipe(precision="fp16"), made)
    families = [(each.name, each.barrier_family) for each in suspects if each.barrier_family]
    assert families == [("norm", "norms"), ("p", "products"), ("conv", "convolutions")]
    recipe = changed(Recipe(precision="fp16"), frozenset(each.change for each in suspects))
    model = ir.to_proto(transform(path, recipe, made))
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in (*model.graph.input, *model.graph.output)] == ["x", "y"]
    assert operators(model).count("Gather") == 3
    inputs = made.inputs(0)
    assert rel(run(model, inputs)["y"], run(layers(), inputs)["y"]) == 0


def test_a_cpu_gets_no_barriers(tmp_path):
    made = workload(path := save(layers(), tmp_path / "m.onnx"))
    suspects = find_suspects(path, Recipe(precision="fp16", cpu=True), made)
    assert not any(each.barrier_family for each in suspects)


SUSPECTS = [Suspect(str(n), 1, False) for n in range(40)] + [
    Suspect(str(n), 0, False, "norms" if n < 20 else "convolutions") for n in range(40)
]


def repaired(is_enough, **options):
    return repair(SUSPECTS, lambda sets: list(map(is_enough, sets)), **options)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(("keep", "barriers"), [((), ("7",)), ((), ("3", "31")), (("9",), ("25",))])
def test_the_barriers_and_wide_nodes_that_are_needed_are_found(keep, barriers, width):
    found = repaired({*keep, *map(barrier_after, barriers)}.issubset, width=width)
    assert (found.keep, found.barriers) == (keep, barriers)


def test_a_barrier_is_preferred_to_a_wide_node_that_only_hides_the_fault():
    found = repaired(lambda changes: bool({"30", barrier_after("30")} & changes))
    assert (found.keep, found.barriers, found.work_share) == ((), ("30",), 0)


def test_a_repair_that_is_out_of_time_returns_what_was_seen_to_pass():
    found = repaired({barrier_after("7")}.issubset, should_stop=lambda: True)
    assert (len(found.barriers), found.builds) == (20, 2)


def test_a_hint_carries_barriers_over():
    hint = repaired({barrier_after("7")}.issubset).changes
    assert repaired({barrier_after("7")}.issubset, hint=hint).builds == 1
