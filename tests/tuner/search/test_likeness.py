from routetune.evaluators.passes.recipe import Recipe
from routetune.routes.route import Route
from routetune.search.likeness import most_alike
from routetune.storage.trial_record import Trial


def trial(precision, *rewrites):
    return Trial(0, Route(), recipe=Recipe(rewrites, precision))


def test_kernels_are_borrowed_in_the_same_precision_from_the_nearest_rewrites():
    others = [trial("fp16", "a"), trial("fp16", "c"), trial("fp32", "a", "b")]
    assert most_alike(trial("fp16", "a", "b"), others) is others[0]
    assert most_alike(trial("fp16"), []) is None
