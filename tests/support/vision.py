"""Tiny detectors and a segmenter, which find patches of red, green and blue."""

import numpy as np
import onnx
from PIL import Image

from support import models
from support.raw_data import COLOURS, write_json

NAMES = dict(enumerate(COLOURS))
METADATA = {"task": "detect", "stride": "32", "imgsz": "[64, 64]", "names": str(NAMES)}
# How much more a patch has of one colour than of the others.
_EXCESS = 1.5 * np.eye(3) - 0.5
_REPEATED = np.r_[:64, 16:36]


def picture(*patches, size=(128, 64)):
    """Black, with each patch's colour in its box."""
    image = Image.new("RGB", size)
    for colour, box in patches:
        image.paste(COLOURS[colour], box)
    return image


def photos(folder, count=6):
    """Each has two patches, in places of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    for n in range(count):
        first = (NAMES[n % 3], (16 * n, 0, 16 * n + 16, 16))
        second = (NAMES[(n + 1) % 3], (96 - 16 * n, 32, 128 - 16 * n, 64))
        picture(first, second).save(folder / f"{n}.png")
    return folder


def yolo(folder, layout="v8", metadata=METADATA, batch="batch"):
    """Each 8 x 8 cell of 64 x 64 pixels is a candidate. Twenty come again, a little further on."""
    down, across = np.divmod(_REPEATED, 8)
    is_repeat = np.arange(84) >= 64
    boxes = np.stack([8 * across + 4 + is_repeat / 2, 8 * down + 4, *np.full((2, 84), 8)])
    if layout == "finished":
        boxes = np.vstack([boxes[:2] - 4, boxes[:2] + 4])
    tail = {
        "v8": "output0 = Concat<axis=1>(boxes, scores)",
        "v5": """best = ReduceMax<axes=[1]>(scores) root = Sqrt(best) roots = Sqrt(scores)
                 all = Concat<axis=1>(boxes, root, roots) output0 = Transpose<perm=[0,2,1]>(all)""",
        "finished": """best = ReduceMax<axes=[1]>(scores) which = ArgMax<axis=1>(scores)
                 class = Cast<to=1>(which) all = Concat<axis=1>(boxes, best, class)
                 output0 = Transpose<perm=[0,2,1]>(all)""",
    }[layout]
    shape = {"v8": "7,84", "v5": "84,8", "finished": "84,6"}[layout]
    model = models.build(
        f"(float[{batch},3,64,64] images) => (float[{batch},{shape}] output0)",
        f"""cells = Conv<strides=[8,8]>(images, excess) lit = Relu(cells) flat = Reshape(lit, rows)
            repeated = Gather<axis=2>(flat, places) scores = Mul(repeated, strength)
            mean = ReduceMean<axes=[1]>(scores) zeros = Sub(mean, mean) boxes = Add(zeros, grid)
            {tail}""",
        excess=np.tile(_EXCESS[..., None, None] / 64, (8, 8)),
        rows=[0, 3, 64],
        places=_REPEATED,
        strength=np.where(is_repeat, 0.9 * (layout != "finished"), 1),
        grid=boxes,
    )
    onnx.helper.set_model_props(model, metadata)
    folder.mkdir(parents=True, exist_ok=True)
    return models.save(model, folder / "model.onnx")


def detr(folder, **processor):
    """As Optimum exports one. Query n has a fixed box, and sees whether colour n is anywhere."""
    size = {"shortest_edge": 80, "longest_edge": 130}
    steps = {"image_processor_type": "DetrImageProcessor", "size": size, "do_normalize": False}
    write_json(folder / "preprocessor_config.json", steps | processor)
    write_json(folder / "config.json", {"id2label": NAMES})
    model = models.build(
        "(float[batch,3,height,width] pixel_values, int64[batch,64,64] pixel_mask)"
        " => (float[batch,3,4] logits, float[batch,3,4] pred_boxes)",
        """peaks = ReduceMax<axes=[2,3], keepdims=0>(pixel_values) column = Unsqueeze(peaks, last)
           mask = Cast<to=1>(pixel_mask) one = ReduceMin<axes=[1,2]>(mask) seen = Mul(column, one)
           own = Mul(seen, classes) logits = Add(own, nothing)
           zeros = Sub(column, column) pred_boxes = Add(zeros, boxes)""",
        last=[2],
        classes=8 * np.eye(3, 4),
        nothing=[0.0, 0, 0, 4],
        boxes=[[0.25, 0.25, 0.5, 0.5], [0.5, 0.5, 0.25, 0.5], [0.75, 0.75, 0.5, 0.5]],
    )
    return models.save(model, folder / "model.onnx")


def segmenter(folder):
    """Its logits are the colours themselves, at half the size."""
    steps = {"image_processor_type": "SegformerImageProcessor", "size": 16, "do_normalize": False}
    write_json(folder / "preprocessor_config.json", steps)
    write_json(folder / "config.json", {"id2label": NAMES})
    model = models.build(
        "(float[batch,3,16,16] pixel_values) => (float[batch,3,8,8] logits)",
        "logits = AveragePool<kernel_shape=[2,2], strides=[2,2]>(pixel_values)",
    )
    return models.save(model, folder / "model.onnx")
