"""A vector for each image."""

from pathlib import Path

import numpy as np
import pytest

from routetune import InputError
from support import models, vision
from support.heads import planned
from support.raw_data import write_json
from support.vision import picture


def encoder(model_type):
    """Its tokens are the colours of an image's four quarters."""
    write_json(
        Path("model/preprocessor_config.json"),
        {"size": 16, "do_normalize": False, "image_processor_type": "ViTImageProcessor"},
    )
    write_json(Path("model/config.json"), {"model_type": model_type})
    model = models.build(
        "(float[batch,3,16,16] pixel_values) => (float[batch,4,3] last_hidden_state)",
        """quarters = AveragePool<kernel_shape=[8,8], strides=[8,8]>(pixel_values)
           rows = Reshape(quarters, flat) last_hidden_state = Transpose<perm=[0,2,1]>(rows)""",
        flat=[0, 3, 4],
    )
    return planned(models.save(model, Path("model/model.onnx")), vision.photos(Path("photos")))


def test_a_vision_transformer_is_pooled_by_its_first_token():
    task = encoder("dinov2").prepared().task()
    image = picture(("red", (0, 0, 8, 8)), size=(16, 16))
    np.testing.assert_allclose(255 * task.embed([image] * 9), [[250, 10, 10]] * 9, rtol=1e-5)
    assert (task.embed(image).shape, task.embed([]).shape) == ((3,), (0, 3))
    with pytest.raises(InputError, match="truncate is for texts"):
        task.embed(image, truncate=True)


def test_no_pooling_is_guessed():
    assert encoder("swin").workload.info.task == "tensors"
