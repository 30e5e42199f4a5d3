"""Image decoding and resizing on the host, for both training and inference."""

import contextlib
import dataclasses
import hashlib
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps
from PIL.ImageFile import ImageFile as PillowImageFile

from vcjax.data.bit_depth import has_16_bit_color, rescale_16_bit_color, scale_to_8_bits
from vcjax.data.records import ImageSource
from vcjax.errors import VcjaxError
from vcjax.preprocessing import Preprocessing, Size, compute_center_offset

Image.init()
pillow_heif.register_heif_opener()

# An allowlist: EPS runs Ghostscript, IPTC can embed EPS, and Pillow has no built-in decoder for BUFR, GRIB, HDF5,
# MPEG or WMF. Pillow tries the formats in this order, so those without a signature are last.
_ALLOWED_FORMATS = (
    *("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF", "HEIF", "JPEG2000", "BLP", "CUR", "DCX", "DDS"),
    *("DIB", "FITS", "FLI", "FTEX", "GBR", "ICNS", "ICO", "MCIDAS", "MSP", "PCX", "PIXAR", "PSD", "QOI", "SGI"),
    *("SUN", "XBM", "XPM", "XVTHUMB", "IM", "IMT", "PCD", "SPIDER", "TGA"),
)
_FORMATS = tuple(name for name in _ALLOWED_FORMATS if name in Image.OPEN)  # they vary with the Pillow version
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".dib", ".webp", ".tif", ".tiff", ".gif"),
    *(".avif", ".avifs", ".heic", ".heics", ".heif", ".heifs", ".hif", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".dds", ".ico", ".pcx", ".psd", ".qoi", ".sgi", ".tga", ".xbm", ".xpm"),
}
"""Suffixes that only images in a supported format use. Other files are identified by their content."""
CAMERA_RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".srw"),
}
MAX_PIXELS = 178_956_970
"""Pillow's default limit, repeated here because other libraries in the process may disable Pillow's check."""
_MAX_ASPECT_RATIO = 1000
# Pillow's plugins have no common exception type for a corrupt file.
_DECODE_ERRORS = (
    *(OSError, ValueError, TypeError, SyntaxError, EOFError, RuntimeError, LookupError, ArithmeticError),
    *(AssertionError, AttributeError, struct.error, Image.DecompressionBombError),
)


class UnreadableImageError(VcjaxError):
    """An image that cannot be decoded."""


def open_image(file: Path | IO[bytes]) -> Image.Image:
    """Decode an image file as 8-bit RGB, with its EXIF orientation applied.

    Args:
        file: A path, or a seekable binary stream.

    Returns:
        The loaded image, without metadata.

    Raises:
        OSError: If the file is missing, corrupt or in an unsupported format.
        ValueError: If it has more than `MAX_PIXELS` pixels, is a camera raw file, or has floating-point or negative
            samples.
    """
    with Image.open(file, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width}x{image.height} pixels, and the limit is {MAX_PIXELS:,}")
        if image.format == "TIFF" and isinstance(file, Path) and file.suffix.lower() in CAMERA_RAW_SUFFIXES:
            raise ValueError("camera raw files are not supported; convert it to JPEG")  # Pillow reads the thumbnail
        is_truncated_to_8_bits = has_16_bit_color(image)
        rgb, orientation = _load_rgb_and_orientation(image)
    if is_truncated_to_8_bits:
        rgb = rescale_16_bit_color(rgb, file)
    return _apply_orientation(rgb, orientation)


def to_rgb_image(image: np.ndarray | Image.Image) -> Image.Image:
    """Convert an in-memory image to 8-bit RGB, without modifying it.

    A PIL image gives the same pixels as `open_image` of its file. The exception is a 16-bit color image that is
    already loaded, of which Pillow has kept only the high bytes.

    Args:
        image: A uint8 RGB array of shape `[height, width, 3]`, or a PIL image of any mode.

    Returns:
        A new RGB image, with the EXIF orientation of a PIL image applied.

    Raises:
        VcjaxError: If `image` is empty, is an array of another dtype or shape, or cannot be decoded.
    """
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        if array.dtype != np.uint8 or array.ndim != 3 or array.shape[-1] != 3 or array.size == 0:
            raise VcjaxError(
                "image must be a PIL image or a non-empty uint8 array of shape [height, width, 3]; "
                f"got {type(image).__name__} with dtype={array.dtype} and shape={array.shape}."
            )
        return Image.fromarray(array)
    if 0 in image.size:
        raise VcjaxError(f"image must not be empty; got a PIL image with size={image.size}.")
    with _translate_decode_errors(f"Cannot convert the PIL image with mode={image.mode!r} to RGB"):
        # Loading would discard the low bytes, so the file is decoded again. `open_image` reads only its first frame.
        if isinstance(image, PillowImageFile) and image.fp and image.tell() == 0 and has_16_bit_color(image):
            return open_image(image.fp)
        return _apply_orientation(*_load_rgb_and_orientation(image))


def _load_rgb_and_orientation(image: Image.Image) -> tuple[Image.Image, int]:
    """Return an 8-bit RGB copy of `image`, and the EXIF orientation that remains to be applied to it."""
    image.load()  # Pillow applies and removes a TIFF's orientation while loading
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no standard range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # 16- or 32-bit grayscale, which `convert` would clip instead of scaling
        image = Image.fromarray(scale_to_8_bits(np.asarray(image)))
    elif "transparency" in image.info:  # `convert` would warn that it drops the transparency
        image = image.copy()
        del image.info["transparency"]
    return image.convert("RGB"), orientation


def _apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Transpose `image` in place by an EXIF `orientation`, discard its metadata, and return it."""
    # `exif_transpose` serializes the remaining EXIF tags, which fails on the malformed tags of some cameras.
    image.info = {}
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return image


def get_file_cache_key(path: Path) -> str:
    """Return a string that changes whenever a file is modified, without reading the file.

    Args:
        path: The file, which need not exist.

    Returns:
        The path with the file's size and timestamps.
    """
    try:
        status = path.stat()
    except OSError:  # such as a broken symlink, which decoding reports by name
        return f"{path}:missing"
    # The ctime also detects an edit after which the mtime was restored.
    return f"{path}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


@dataclasses.dataclass(frozen=True, slots=True)
class ImageFile:
    """An `ImageSource` for an image file, or for a crop of one.

    Attributes:
        path: The file.
        box: The crop as (left, top, right, bottom) in pixels, or None for the whole image.
    """

    path: Path
    box: tuple[int, int, int, int] | None = None

    def open(self) -> Image.Image:
        """Decode the file with `open_image`, and crop it to the part of `box` that is inside the image."""
        image = open_image(self.path)
        if self.box is None:
            return image
        left, top, right, bottom = self.box
        left, top, right, bottom = max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)
        if left >= right or top >= bottom:
            raise ValueError(f"the box {self.box} contains no pixel of the {image.width}x{image.height} image")
        return image.crop((left, top, right, bottom))

    def get_cache_key(self) -> str:
        """Return a string that changes with the file or with `box`."""
        return f"{get_file_cache_key(self.path)}:{self.box}"


@contextlib.contextmanager
def _translate_decode_errors(name: str) -> Iterator[None]:
    """Re-raise decoding errors as `UnreadableImageError`, with the message `NAME (REASON)`."""
    try:
        yield
    except Image.UnidentifiedImageError:
        raise UnreadableImageError(f"{name} (not an image in a known format)") from None
    except _DECODE_ERRORS as error:
        raise UnreadableImageError(f"{name} ({getattr(error, 'strerror', None) or error})") from error


def decode_image(name: str, image_source: ImageSource) -> Image.Image:
    """Decode an image, reporting every failure as one exception type.

    Args:
        name: The image's name in the error message.
        image_source: The image to decode.

    Returns:
        The RGB image, with its EXIF orientation applied.

    Raises:
        UnreadableImageError: If decoding fails.
    """
    with _translate_decode_errors(name):
        return image_source.open()


def is_decodable(path: Path) -> bool:
    """Return whether the file at `path` decodes as an image."""
    try:
        decode_image(str(path), ImageFile(path))
    except UnreadableImageError:
        return False
    return True


class ImageHeader(NamedTuple):
    """The size and orientation of an image file.

    Attributes:
        stored_size: The (height, width) before the orientation is applied.
        oriented_size: The (height, width) after it is applied.
        orientation: The EXIF orientation, from 1 to 8.
    """

    stored_size: Size
    oriented_size: Size
    orientation: int


def read_header(path: Path) -> ImageHeader:
    """Read the size and EXIF orientation of an image file.

    Args:
        path: The image file.

    Returns:
        The header. A missing or invalid orientation is reported as 1.

    Raises:
        UnreadableImageError: If the header cannot be read.
    """
    with _translate_decode_errors(str(path)), Image.open(path, formats=_FORMATS) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        size = (image.height, image.width)
        if orientation not in (5, 6, 7, 8):  # the orientations that swap the axes
            return ImageHeader(size, size, int(orientation) if orientation in (2, 3, 4) else 1)
        stored_size = size[::-1] if image.format == "TIFF" else size  # Pillow reports a TIFF's oriented size
        return ImageHeader(stored_size, stored_size[::-1], int(orientation))


def compute_content_digest(image: Image.Image) -> str:
    """Hash the size and pixels of an image, independently of its file name, format and metadata.

    Args:
        image: A decoded RGB image.

    Returns:
        32 hexadecimal digits.
    """
    digest = hashlib.sha256(f"{image.width}x{image.height}".encode())
    digest.update(image.tobytes())
    return digest.hexdigest()[:32]


def resize(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """Apply the host-side steps of `preprocessing`: denoising, resizing, and cropping or padding.

    Args:
        image: A decoded RGB image.
        preprocessing: The model's preprocessing.

    Returns:
        A uint8 array of shape `[*preprocessing.decoded_size, 3]`, for `evaluation_view` or augmentation.
    """
    if preprocessing.denoise:
        from vcjax.data.augment.denoise import non_local_means  # imports OpenCV, which is slow

        image = non_local_means(image)
    height, width = preprocessing.decoded_size
    resample = Image.Resampling[preprocessing.interpolation.upper()]
    if preprocessing.letterbox:
        extent = preprocessing.compute_extent((image.height, image.width))
        return np.asarray(image.resize(extent[::-1], resample).crop((0, 0, width, height)))
    if not preprocessing.keep_aspect:
        return np.asarray(image.resize((width, height), resample))
    scaled_size = _compute_scaled_size((image.height, image.width), preprocessing)
    # The offsets make the device's center crop select the pixels that a single center crop would select.
    crop_size = preprocessing.decoded_size if preprocessing.reduce_to else preprocessing.size
    top, left = (
        # timm rounds the offset of a crop half to even, and that of padding down.
        (compute_center_offset(scaled, crop) if scaled >= crop else -((crop - scaled) // 2))
        - compute_center_offset(decoded, crop)
        for scaled, crop, decoded in zip(scaled_size, crop_size, preprocessing.decoded_size, strict=True)
    )
    fill_color = tuple(round(255 * mean) for mean in preprocessing.mean) if preprocessing.pad_border else 0
    output = Image.new("RGB", (width, height), fill_color)
    output.paste(image.resize(scaled_size[::-1], resample), (-left, -top))
    return np.asarray(output)


def _compute_scaled_size(image_size: Size, preprocessing: Preprocessing) -> Size:
    """Return the (height, width) at which an image covers `decoded_size`, or fits in it with `pad_border`."""
    (image_height, image_width), (height, width) = image_size, preprocessing.decoded_size
    if height == width and not preprocessing.pad_border:  # timm uses torchvision's Resize, which rounds down
        scaled_height, scaled_width = (side * height // min(image_size) for side in image_size)
    else:
        ratio = (max if preprocessing.pad_border else min)(image_height / height, image_width / width)
        scaled_height, scaled_width = (max(1, round(side / ratio)) for side in image_size)
    return min(scaled_height, _MAX_ASPECT_RATIO * height), min(scaled_width, _MAX_ASPECT_RATIO * width)


def make_image_batch(images: np.ndarray, sizes: Sequence[Size], preprocessing: Preprocessing) -> dict[str, np.ndarray]:
    """Build a batch from resized images.

    Args:
        images: The stacked outputs of `resize`.
        sizes: The (height, width) of each image before resizing.
        preprocessing: The preprocessing that `resize` applied.

    Returns:
        A dict with `image`. With `preprocessing.letterbox`, it also has two int32 `[batch, 2]` arrays: `size`, the
        original sizes, and `extent`, the sizes after resizing and without padding.
    """
    if not preprocessing.letterbox:
        return {"image": images}
    extents = [preprocessing.compute_extent(size) for size in sizes]
    return {"image": images, "size": np.array(sizes, np.int32), "extent": np.array(extents, np.int32)}
