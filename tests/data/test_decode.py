"""Decoding of image modes, formats, orientations and bit depths."""

import io
import re

import cv2
import numpy as np
import pytest
from PIL import EpsImagePlugin, Image

from tests.fixtures.image_formats import ENCODED_IMAGES, encode_image, encode_rgb_png, make_exif
from vcjax import VcjaxError
from vcjax.data.decode import (
    ImageFile,
    UnreadableImageError,
    compute_content_digest,
    decode_image,
    open_image,
    read_header,
    to_rgb_image,
)

ROWS, COLUMNS = np.mgrid[:48, :64]
RGB = np.stack([5 * ROWS + 20, 4 * COLUMNS + 3, 2 * (ROWS + COLUMNS)], -1).astype(np.uint8)
GRAY = RGB[..., 1]


def decode_file(path):
    return np.asarray(decode_image(path.name, ImageFile(path)))


def write_encoded_image(directory, name):
    path = directory / name
    path.write_bytes(ENCODED_IMAGES[name].content)
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ENCODED_IMAGES)
def test_decode_any_mode_and_orientation_returns_original_pixels(tmp_path, name):
    actual = decode_file(write_encoded_image(tmp_path, name)).astype(int)
    expected = np.asarray(ENCODED_IMAGES[name].expected.convert("RGB"))
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= (6 if ENCODED_IMAGES[name].is_lossy else 0)


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [("L", "PNG"), ("P", "PNG"), ("RGBA", "PNG"), ("LA", "PNG"), ("I;16", "PNG"), ("CMYK", "TIFF"), ("L", "BMP")],
)
def test_content_digest_is_independent_of_mode_and_format(tmp_path, mode, image_format):
    gray = Image.fromarray(GRAY)
    image = Image.fromarray(GRAY.astype(np.uint16) * 257) if mode == "I;16" else gray.convert(mode)
    image.save(tmp_path / "a.jpg", image_format)
    assert compute_content_digest(open_image(tmp_path / "a.jpg")) == compute_content_digest(gray.convert("RGB"))


@pytest.mark.parametrize("pillow_limit", [Image.MAX_IMAGE_PIXELS, None])
def test_decode_too_many_pixels_raises_from_header(tmp_path, monkeypatch, pillow_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillow_limit)
    (tmp_path / "large.png").write_bytes(encode_rgb_png(20_000, 9_000, 8, b""))
    with pytest.raises(UnreadableImageError, match=r"large.png .*limit .*178,?956,?970"):
        decode_file(tmp_path / "large.png")


@pytest.mark.parametrize("image_format", ["JPEG2000", "DDS", "DIB", "PCX", "QOI", "SGI", "TGA"])
def test_decode_lossless_format_returns_saved_pixels(tmp_path, image_format):
    Image.fromarray(RGB).save(tmp_path / "a", image_format)
    np.testing.assert_array_equal(decode_file(tmp_path / "a"), RGB)


@pytest.mark.parametrize("image_format", ["AVIF", "HEIF"])
def test_decode_avif_or_heif_applies_orientation(tmp_path, image_format):
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "a", image_format, exif=make_exif(6), quality=95)
    assert np.abs(decode_file(tmp_path / "a").astype(int) - RGB).mean() < 3
    assert read_header(tmp_path / "a").oriented_size == RGB.shape[:2]


@pytest.mark.parametrize("image_format", ["AVIF", "HEIF", "JPEG2000", "QOI", "SGI"])
def test_decode_truncated_file_raises_unreadable_image(tmp_path, image_format):
    content = encode_image(Image.fromarray(RGB), image_format)
    (tmp_path / "a").write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(UnreadableImageError):
        decode_file(tmp_path / "a")


def test_decode_eps_does_not_call_ghostscript(tmp_path, monkeypatch):
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_: pytest.fail("Ghostscript was called"))
    Image.fromarray(RGB).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(UnreadableImageError, match="known format"):
        decode_file(tmp_path / "a.jpg")


def test_decode_camera_raw_does_not_return_thumbnail(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.NEF", "TIFF")
    with pytest.raises(UnreadableImageError, match="camera raw"):
        decode_file(tmp_path / "a.NEF")


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    ("name", "expected"), [("a.png", GRAY), ("a.tif", GRAY), ("a.pgm", GRAY), ("a.png", RGB), ("a.tif", RGB)]
)
def test_decode_sensor_values_in_16_bits_use_full_range(tmp_path, name, expected, bit_depth):
    expected = np.atleast_3d(expected)
    scale = 1 << (bit_depth - 8)
    cv2.imwrite(str(tmp_path / name), expected[..., ::-1].astype(np.uint16) * scale + scale // 2)
    np.testing.assert_array_equal(decode_file(tmp_path / name), np.broadcast_to(expected, RGB.shape))


def test_open_image_12_bit_color_stream_uses_full_range():
    encoded = cv2.imencode(".ppm", RGB[..., ::-1].astype(np.uint16) * 16)[1]
    np.testing.assert_array_equal(open_image(io.BytesIO(encoded.tobytes())), RGB)


@pytest.mark.parametrize("bit_depth", [8, 16, 24])
def test_decode_int32_tiff_uses_full_range(tmp_path, bit_depth):
    Image.fromarray(GRAY.astype(np.int32) << (bit_depth - 8)).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(decode_file(tmp_path / "a.tif")[..., 0], GRAY)


@pytest.mark.parametrize("scale", [256, 257])
def test_decode_dark_image_converted_to_16_bits_stays_dark(tmp_path, scale):
    Image.fromarray((GRAY // 20).astype(np.uint16) * scale).save(tmp_path / "a.png")
    np.testing.assert_array_equal(decode_file(tmp_path / "a.png")[..., 0], GRAY // 20)


def test_decode_negative_values_raises_unreadable_image(tmp_path):
    Image.fromarray(GRAY.astype(np.int32) - 100).save(tmp_path / "a.tif")
    with pytest.raises(UnreadableImageError, match="minimum -97"):
        decode_file(tmp_path / "a.tif")


@pytest.mark.parametrize("array", [RGB, RGB[::2, :, ::-1], RGB[:1, :1]], ids=["contiguous", "strided", "one_pixel"])
def test_to_rgb_image_uint8_array_keeps_pixels(array):
    actual = to_rgb_image(array)
    assert actual.mode == "RGB"
    np.testing.assert_array_equal(actual, array)


@pytest.mark.parametrize(
    "array",
    [RGB / 255, RGB.astype(np.uint16), GRAY, RGB[None], RGB.transpose(2, 0, 1), np.dstack([RGB, GRAY]), RGB[:0]],
    ids=["float", "uint16", "grayscale", "batch", "channels_first", "rgba", "empty"],
)
def test_to_rgb_image_invalid_array_raises_with_dtype_and_shape(array):
    with pytest.raises(VcjaxError, match=re.escape(f"dtype={array.dtype} and shape={array.shape}")):
        to_rgb_image(array)


@pytest.mark.parametrize(
    ("image", "message"),
    [("car.jpg", "got str"), (Image.new("RGB", (0, 4)), r"size=\(0, 4\)"), (Image.new("F", (4, 4)), "mode='F'")],
    ids=["path", "empty", "float"],
)
def test_to_rgb_image_unsupported_input_raises(image, message):
    with pytest.raises(VcjaxError, match=message):
        to_rgb_image(image)


def test_to_rgb_image_truncated_file_raises():
    content = encode_image(Image.fromarray(RGB), "JPEG")
    with pytest.raises(VcjaxError, match="truncated"):
        to_rgb_image(Image.open(io.BytesIO(content[:-200])))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ENCODED_IMAGES)
def test_to_rgb_image_pil_image_matches_open_image(tmp_path, name):
    path = write_encoded_image(tmp_path, name)
    with Image.open(path) as image:
        np.testing.assert_array_equal(to_rgb_image(image), open_image(path))
        image.load()
        np.testing.assert_array_equal(to_rgb_image(image), open_image(path))


@pytest.mark.parametrize("name", ["palette with alpha.png", "orientation 6.jpeg", "16 bits color.png", "rgb.bmp"])
def test_to_rgb_image_pil_image_is_not_modified(tmp_path, name):
    path = write_encoded_image(tmp_path, name)
    with Image.open(path) as actual, Image.open(path) as expected:
        to_rgb_image(actual).paste("black", (0, 0, 8, 8))
        assert actual == expected  # compares the mode, size, info, palette and pixels
        assert dict(actual.getexif()) == dict(expected.getexif())


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_to_rgb_image_12_bit_color_file_uses_full_range_on_every_call(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), RGB[..., ::-1].astype(np.uint16) * 16 + 8)
    with Image.open(tmp_path / name) as image:
        for _ in range(2):
            np.testing.assert_array_equal(to_rgb_image(image), RGB)
