from support import models


def test_memory_is_measured_at_the_largest_shape_and_not_the_timed_one(sweep, mlp):
    form = "(float[n,1] x) => (float[n,1] y)"
    body = "a = Mul(x, w) b = Softmax(a) y = ReduceMax<axes=[1]>(b)"
    models.save(models.build(form, body, w=models.normal(1, 100_000)), mlp)
    (trial,) = sweep("inert=off", dim="n=1,1,200", max_memory="64MiB").trials
    assert "over --max-memory 64 MiB" in trial.reason
