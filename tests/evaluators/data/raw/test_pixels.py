"""Image files, as cameras and editors save them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from routetune import InputError
from routetune.evaluators.data.raw import configuration, image_files, pixels
from routetune.evaluators.data.raw.image_steps import ImageSteps
from support.raw_data import write_json

COLOUR = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]
NORMALIZED = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}


def test_a_turned_photo_is_set_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned clockwise.
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(image_files.read(tmp_path / "a.png"), COLOUR)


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
    assert np.array_equal(image_files.read(tmp_path / "a.tiff"), expected)


@pytest.mark.parametrize("kept", [0, 100])
def test_a_file_that_is_cut_off_is_named(tmp_path, kept):
    Image.fromarray(COLOUR).save(path := tmp_path / "broken.png")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="broken.png cannot be read as an image"):
        image_files.read(path)


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_bytes_and_pillow_images_are_read_as_their_file_is():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(Image.fromarray(np.rot90(COLOUR)), exif=exif)
    own = Image.open(io.BytesIO(data))
    for source in (data, memoryview(data), own, image_files.read(data)):
        assert np.array_equal(image_files.read(source), COLOUR)
    assert own.size == (6, 10)


@pytest.mark.filterwarnings("error")
def test_a_palette_with_transparency_and_a_16_bit_pgm():
    palette = Image.fromarray(COLOUR).quantize(16)
    data = encoded(palette, transparency=bytes(range(16)))
    assert np.array_equal(image_files.read(data), palette.convert("RGB"))
    data = encoded(Image.fromarray(GREY.astype(np.uint16) * 257), "PPM")
    assert np.array_equal(image_files.read(data), np.dstack([GREY] * 3))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("size", "most"),
    [
        ((11, 10), 100),
        ((12_000, 12_000), 1 << 27),
        ((50_000, 50_000), 1 << 27),
        ((70_000, 1), 1 << 27),
    ],
)
def test_an_enormous_image_is_refused_from_its_header(size, most):
    data = bytearray(encoded(Image.fromarray(COLOUR)))
    data[16:24] = struct.pack(">II", *size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    for call in (image_files.read, image_files.require_size):
        with pytest.raises(image_files.TooManyPixels, match="Image 2 has .* pixels"):
            call(data, "Image 2", most)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (encoded(Image.fromarray(COLOUR), "EPS"), "its format is not known"),
        (COLOUR, "is a ndarray. Give a path"),
        ("missing.png", r"\(missing.png\) cannot be opened"),
        (Image.new("RGB", (0, 4)), "it has no pixels"),
    ],
    ids=["PostScript", "array", "missing", "empty"],
)
def test_what_is_no_image_is_named(source, message):
    with pytest.raises(InputError, match=f"Image 2 .*{message}"):
        image_files.read(source, "Image 2")


def test_a_crop_is_that_of_the_whole_image_resized():
    image = Image.fromarray(np.tile(COLOUR, (7, 9, 1)))
    whole = np.asarray(image.resize((42, 20), 3), float)[2:18, 13:29]
    prepared = pixels.prepare(image, ImageSteps(20, 3, (16, 16), 1, (0,) * 3, (1,) * 3))
    np.testing.assert_allclose(prepared, whole.transpose(2, 0, 1), atol=1)


def test_a_thin_strip_is_not_resized_whole():
    steps = ImageSteps(256, 3, (224, 224), 1, (0,) * 3, (1,) * 3)
    prepared = pixels.prepare(Image.new("RGB", (1, 65_000), (7, 7, 7)), steps)
    assert prepared.shape == (3, 224, 224)
    assert (prepared == 7).all()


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
        ({"image_processor_type": "DonutImageProcessor", "size": 800}, "not built in"),
        ({"size": {"height": "tall", "width": 3}}, "incomplete or wrong"),
    ],
)
def test_other_processors_are_refused(tmp_path, stated, message):
    write_json(tmp_path / "preprocessor_config.json", stated | NORMALIZED)
    with pytest.raises(InputError, match=message):
        configuration.read(tmp_path)
