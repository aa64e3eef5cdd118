import numpy as np
import pytest

from support.models import build, normal, operators, run, signature
from support.rewriting import applied, equivalent, offered

IDS = np.array([[0, 5, -1, 2, 8], [4, -6, 6, 7, -9]])


def recommender(stacked, count=5, batch="N"):
    lines, parts, weights = [], ["dense"], {"one": [1]}
    for n in range(count):
        weights |= {f"table{n}": normal(5 + n, 3), f"column{n}": n}
        lines += [f"ids{n} = Gather<axis=1>(ids, column{n})", f"rows{n} = Gather(table{n}, ids{n})"]
        if stacked:
            lines.append(f"part{n} = Unsqueeze(rows{n}, one)")
        parts.append(f"part{n}" if stacked else f"rows{n}")
    lines.append(f"y = Concat<axis=1>({', '.join(parts)}, dense)")
    dense, output = ("1,3", "?,?,?") if stacked else ("3", "?,?")
    inputs = f"int64[{batch},5] ids, float[{batch},{dense}] dense"
    return build(f"({inputs}) => (float[{output}] y)", "\n".join(lines), **weights)


@pytest.mark.parametrize("batch", [2, "N"])
@pytest.mark.parametrize("stacked", [False, True])
def test_each_index_reads_its_own_table_from_either_end(stacked, batch):
    rewritten = equivalent(recommender(stacked, batch=batch), "merge_gathers", ids=IDS)
    assert operators(rewritten).count("Gather") == 5 + 1


@pytest.mark.parametrize("column", range(5))
def test_an_index_outside_its_own_table_is_still_an_error(column):
    model, rows = recommender(False), 5 + column
    merged = applied(model, "merge_gathers")
    for index in (rows, rows + 3, -rows - 1, np.iinfo(np.int64).max, np.iinfo(np.int64).min):
        inputs = {"ids": IDS.copy(), "dense": normal(2, 3)}
        inputs["ids"][1, column] = index
        for each in (model, merged):
            with pytest.raises(Exception, match="out of data bounds"):
                run(each, inputs)


def test_a_few_tables_are_left():
    assert "merge_gathers" not in offered(recommender(True, count=3))


@pytest.mark.parametrize(("rows", "is_padded"), [(11, True), (16, False), (5, False)])
def test_the_products_of_all_pairs_are_padded_once(rows, is_padded):
    body = "turned = Transpose<perm=[0,2,1]>(x) y = MatMul(x, turned)"
    model = build(signature(3, x=("N", rows, 4)), body)
    assert ("pad_pairs" in offered(model)) == is_padded
    if is_padded:
        assert operators(equivalent(model, "pad_pairs")).count("Pad") == 1
