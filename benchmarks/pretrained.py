"""Checks with pretrained weights, on the CPU. Fill the folder with pretrained_export.py first."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir
from common import print_table, route_text, tune, winner_of

import routetune
from routetune.configs.settings import make_settings
from routetune.evaluators import passes
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.passes.precision.repair import repair
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.transform import find_suspects, transform
from routetune.session.hub import fetched

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support import models

MINILM = "hf:Xenova/all-MiniLM-L6-v2"
# "The history of the city begins with", in GPT-2's tokens.
PROMPT = [464, 2106, 286, 262, 1748, 6140, 351]


def swept(label, work, *arguments):
    result, seconds = tune("sweep", *arguments, "--device", "cpu", "--workdir", work)
    winner = winner_of(result)
    speedup = "{estimate:.2f}× ({low:.2f} to {high:.2f})".format(**result["speedup"])
    row = [
        label,
        f"{len(result['trials'])} in {seconds:.0f} s",
        route_text(winner["route"]),
        speedup,
    ]
    print_table(
        ["Sweep", "Routes", "Winner", "Speed-up", "Loss"], [[*row, f"{winner['loss']:.2g}"]]
    )
    print(
        [
            (route_text(t["route"]), t["reason"])
            for t in result["trials"]
            if t["status"] == "inaccurate"
        ]
    )


def minilm(folder, work):
    routes = ("--routes", "fusion×precision")
    swept("MiniLM, with an inputs file", work, MINILM, *routes, "--inputs", folder / "minilm.npz")
    swept("MiniLM, generated inputs", work, MINILM, *routes, "--dim", "sequence_length=32")


def int8(folder, work):
    routes = ("--routes", "precision=[int8|mixed-int8]", "--metric", "cos")
    swept("ResNet-50, `cos` < 0.01", work, folder / "resnet50.onnx", *routes)


def greedy(run, info, count=24):
    from routetune.evaluators.model.steps import Steps

    ids, cache, tokens, model = np.array([PROMPT]), None, [], Steps.of(info)
    for _ in range(count):
        outputs = run(model.inputs(ids, cache))
        cache = model.next_cache(outputs)
        ids = outputs["logits"][:, -1:].argmax(-1)
        tokens.append(ids.item())
    return tokens


def distilgpt2(folder, work):
    path, lengths = folder / "distilgpt2/model.onnx", {"prompt_tokens": 32, "new_tokens": 32}
    options = ("--routes", "precision × threads", "--prompt-tokens", 32, "--new-tokens", 32)
    swept("distilgpt2", work, path, *options)
    info = models.inspect(make_settings(None, {"model": path, **lengths}))
    with routetune.load(
        routetune.export(output=work / "b", format="bundle", workdir=work)
    ) as engine:
        same = greedy(engine.run, info) == greedy(Reference(path).run, info)
    print("The winner's 24 greedy tokens are the reference's:", same)


def t5(folder, work):
    """`onnx.reference` computes in true fp16, which no CPU runtime does."""
    made = models.workload(path := folder / "t5.onnx", inputs=folder / "t5.npz")
    recipe, losses = Recipe(precision="fp16"), {}

    def passes(keep):
        model = ir.to_proto(transform(path, recipe.keeping(keep), made))
        verdict, accuracy = models.gated(lambda inputs: models.run_truly(model, inputs), made)
        losses[keep] = accuracy.fault or f"{accuracy.loss:.2g}"
        return verdict

    suspects = find_suspects(path, recipe, made)
    found = repair(suspects, lambda sets: list(map(passes, sets)))
    row = [
        losses[frozenset()],
        losses[frozenset(found.keep)],
        f"{len(found.keep)} of {len(suspects)}",
    ]
    headings = ["Plain fp16 `rel`", "`mixed`", "Nodes in fp32", "MatMul work in fp16", "Builds"]
    print_table(headings, [[*row, f"{1 - found.work_share:.1%}", found.builds]])


def exact(folder, work):
    sentences = fetched(make_settings(None, {"model": MINILM})).model
    given = {sentences: {"inputs": folder / "minilm.npz"}}
    rows = []
    for path in (folder / "resnet50.onnx", folder / "vit.onnx", sentences):
        made, losses = models.workload(path, **given.get(path, {})), {}
        others = {*made.info.approximate, *passes.kernels()}
        for name in (name for name in made.info.rewrites if name not in others):
            rewritten = Reference(
                ir.to_proto(transform(path, Recipe((name,)), made)).SerializeToString()
            )
            losses[name] = models.gated(rewritten.run, made)[1].loss
        rows.append([path.stem, ", ".join(losses), f"{max(losses.values()):.1e}"])
    print_table(["Model", "Exact rewrites that match", "Worst `rel`"], rows)


def main():
    parts = {each.__name__: each for each in (minilm, int8, distilgpt2, t5, exact)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as work:
            parts[name](arguments.folder.absolute(), Path(work))


if __name__ == "__main__":
    main()
