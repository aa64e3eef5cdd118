"""Image files, as cameras and editors save them."""

import numpy as np
import pytest
from PIL import Image

from routetune import InputError
from routetune.evaluators.data.raw import configuration, pixels
from routetune.evaluators.data.raw.processor import ImageSteps
from support.raw_data import write_json

COLOUR = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]
NORMALIZED = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}


def test_a_turned_photo_is_set_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned clockwise.
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(pixels.read(tmp_path / "a.png"), COLOUR)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
        (Image.fromarray(COLOUR).convert("RGBA"), COLOUR),
        (Image.fromarray(GREY), np.dstack([GREY] * 3)),
        (Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
    ],
    ids=["CMYK", "RGBA", "grey", "16 bits"],
)
def test_every_mode_becomes_rgb(tmp_path, image, expected):
    image.save(tmp_path / "a.tiff")
    assert np.array_equal(pixels.read(tmp_path / "a.tiff"), expected)


@pytest.mark.parametrize("kept", [0, 100])
def test_a_file_that_is_cut_off_is_named(tmp_path, kept):
    Image.fromarray(COLOUR).save(path := tmp_path / "broken.png")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="broken.png cannot be read as an image"):
        pixels.read(path)


def test_the_middle_is_cropped_and_normalized():
    steps = ImageSteps(6, 2, (4, 4), 1 / 255, (0.5,) * 3, (0.25,) * 3)
    expected = (COLOUR[1:5, 3:7] / 255 - 0.5) / 0.25
    prepared = pixels.prepare(Image.fromarray(COLOUR), steps)
    np.testing.assert_allclose(prepared, expected.transpose(2, 0, 1), atol=1e-6)


@pytest.mark.parametrize(
    ("stated", "resize", "crop"),
    [
        ({"size": 224}, (224, 224), None),
        ({"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224}, 256, (224, 224)),
        ({"image_processor_type": "ConvNextImageProcessor", "size": 384}, (384, 384), (384, 384)),
        ({"image_processor_type": "CLIPImageProcessor", "size": 9, "crop_size": 8}, 9, (8, 8)),
    ],
)
def test_a_size_means_what_its_processor_takes_it_for(tmp_path, stated, resize, crop):
    write_json(tmp_path / "preprocessor_config.json", stated | NORMALIZED)
    steps = configuration.read(tmp_path).image
    assert (steps.resize, steps.crop) == (resize, crop)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"image_processor_type": "DetrImageProcessor", "size": 800}, "not built in"),
        ({"size": {"height": "tall", "width": 3}}, "incomplete or wrong"),
    ],
)
def test_other_processors_are_refused(tmp_path, stated, message):
    write_json(tmp_path / "preprocessor_config.json", stated | NORMALIZED)
    with pytest.raises(InputError, match=message):
        configuration.read(tmp_path)
