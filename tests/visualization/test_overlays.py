"""Tests for writing overlay files."""

import pytest
from PIL import Image

from tests.helpers import make_image
from vcjax.visualization.overlays import write_overlays


def test_write_overlays_write_error_keeps_earlier_file(tmp_path, monkeypatch):
    def fail_while_writing(image, file, name):
        file.write(b"\xff\xd8")
        raise OSError("No space left on device")

    image_path, overlay_path = tmp_path / "a.png", tmp_path / "a.png.boxes.jpg"
    make_image(0).save(image_path)
    arguments = [{"path": str(image_path), "objects": []}], {str(image_path): overlay_path}, ["car"], None
    list(write_overlays(*arguments))
    expected = overlay_path.read_bytes()
    monkeypatch.setitem(Image.SAVE, "JPEG", fail_while_writing)
    with pytest.raises(OSError, match="No space"):
        list(write_overlays(*arguments))
    assert overlay_path.read_bytes() == expected
