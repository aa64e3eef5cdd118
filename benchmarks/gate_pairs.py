"""Write the pairs that gate_verdicts.py judges. Needs what gate_subjects.py needs.

    python benchmarks/gate_pairs.py FOLDER [NAME ...]

Each model gets a folder with model.onnx, inputs.npz and a KIND.VARIANT.npy for each candidate. A
`damaged` one changes the task's answer, and is the mildest of its sort that does. A `harmless` one
only rounds differently, and an `eight_bit` one is quantized: neither changes the answer. Any of
those that does is stored as `damaged`. What a folder holds already is kept.
"""

import contextlib
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from gate_subjects import MASKED, SUBJECTS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
# The places of the two factors among each product's arguments.
PRODUCTS = {
    aten.mm.default: (0, 1),
    aten.bmm.default: (0, 1),
    aten.addmm.default: (1, 2),
    aten.convolution.default: (0, 1),
}
LARGEST_HALF = 65504


def to_half(tensor):
    if tensor.dtype != torch.float32:
        return tensor
    is_mask = (tensor <= MASKED / 2) & tensor.isfinite()  # A converter clamps such constants.
    return torch.where(is_mask, -LARGEST_HALF, tensor).half().float()


def to_tf32(tensor):
    return ((tensor.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


class Fp16(TorchDispatchMode):
    """Every operator reads and writes fp16 and sums in fp32, as a GPU's half kernels do."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.is_view:
            return operator(*args, **kwargs or {})
        if operator._schema.is_mutable:
            result = operator(*args, **kwargs or {})
            return result.copy_(to_half(result))
        result = operator(*tree_map_only(torch.Tensor, to_half, args), **kwargs or {})
        return tree_map_only(torch.Tensor, to_half, result)


class Tf32(TorchDispatchMode):
    """The factors of every product keep ten bits of mantissa."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        args = list(args)
        for place in PRODUCTS.get(operator, ()):
            args[place] = to_tf32(args[place])
        return operator(*args, **kwargs or {})


class Reordered(TorchDispatchMode):
    """Every product sums its terms backwards."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        args = list(args)
        if operator in PRODUCTS:
            left, right = PRODUCTS[operator]
            if operator != aten.convolution.default:
                args[left], args[right] = args[left].flip(-1), args[right].flip(-2)
            elif args[-1] == 1:  # One group.
                args[left], args[right] = args[left].flip(1), args[right].flip(1)
        return operator(*args, **kwargs or {})


def quantized(tensor, bits, per_row=False):
    sizes = tensor.abs()
    largest = sizes.amax(tuple(range(1, tensor.dim())), keepdim=True) if per_row else sizes.max()
    step = largest.clamp(min=1e-30) / (2 ** (bits - 1) - 1)
    return (tensor / step).round() * step


class NarrowActivations(TorchDispatchMode):
    """What enters each product is quantized, with one scale for the tensor."""

    def __init__(self, bits):
        super().__init__()
        self.bits = bits

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        args = list(args)
        for place in PRODUCTS.get(operator, ())[:1]:
            args[place] = quantized(args[place], self.bits)
        return operator(*args, **kwargs or {})


@contextlib.contextmanager
def narrow_weights(model, bits):
    weights = [(each, each.data) for each in model.parameters() if each.dim() > 1]
    for weight, original in weights:
        weight.data = quantized(original, bits, per_row=True)
    yield
    for weight, original in weights:
        weight.data = original


def coarse_outputs(reference):
    """The output itself is quantized with one scale, as after a last int8 layer."""
    for bits in range(8, 1, -1):
        yield f"output_int{bits}", quantized(torch.from_numpy(reference), bits).numpy()


def stale_rows(reference):
    """One row holds the values of the row before it, as after a race or a wrong stride."""
    rows = reference.reshape(-1, reference.shape[-1])
    for row in np.argsort(np.linalg.norm(np.diff(rows, axis=0), axis=1)) + 1:
        damaged = rows.copy()
        damaged[row] = rows[row - 1]
        yield "stale_row", damaged.reshape(reference.shape)


def dead_channels(reference):
    """One channel is left at the output's median, as after a wrong tile at an edge."""
    rows = reference.reshape(-1, reference.shape[-1])
    median = np.median(rows)
    channels = np.arange(rows.shape[1]) if rows.shape[1] <= 1000 else np.unique(rows.argmax(1))
    for channel in channels[np.argsort(np.linalg.norm(rows[:, channels] - median, axis=0))]:
        damaged = reference.copy()
        damaged[..., channel] = median
        yield "dead_channel", damaged


def write_pairs(subject, folder):
    def output(context=contextlib.nullcontext):
        with context():
            return subject.run().numpy()

    def changes_answer(candidate):
        return subject.changed({"y": candidate}, {"y": reference})

    subject.model.eval()
    reference = output()
    folder.mkdir(parents=True, exist_ok=True)
    for kind, name, context in [
        ("harmless", "fp16", Fp16),
        ("harmless", "tf32", Tf32),
        ("harmless", "reordered", Reordered),
        ("eight_bit", "weights_int8", partial(narrow_weights, subject.model, 8)),
    ]:
        candidate = output(context)
        is_damaged = changes_answer(candidate) or np.isnan(candidate).any()
        np.save(folder / f"{'damaged' if is_damaged else kind}.{name}.npy", candidate)
    narrow = (
        (f"activations_int{bits}", output(partial(NarrowActivations, bits))) for bits in (8, 6, 4)
    )
    for ladder in (
        narrow,
        coarse_outputs(reference),
        stale_rows(reference),
        dead_channels(reference),
    ):
        for name, candidate in ladder:
            if changes_answer(candidate):
                np.save(folder / f"damaged.{name}.npy", candidate)
                break
            if name.endswith("int8"):
                np.save(folder / f"eight_bit.{name}.npy", candidate)
    np.save(folder / "reference.npy", reference)


def export(subject, folder):
    class Call(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = subject.model

        def forward(self, *inputs):
            return subject.forward(*inputs)

    inputs = subject.inputs
    names = {"input_names": list(inputs), "output_names": ["y"]}
    torch.onnx.export(
        Call().eval(),
        tuple(inputs.values()),
        folder / "model.onnx",
        opset_version=17,
        dynamo=False,
        **names,
    )
    np.savez(folder / "inputs.npz", **{name: value.numpy() for name, value in inputs.items()})


def main(root, names):
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    for name in names:
        if not (root / name / "reference.npy").exists():
            write_pairs(SUBJECTS[name](), root / name)
        if not (root / name / "inputs.npz").exists():
            export(SUBJECTS[name](), root / name)
        print(name, *sorted(path.stem for path in (root / name).iterdir()), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or SUBJECTS)
