"""Tests for splits that are given as lists of image stems or paths."""

from tests.fixtures.box_files import format_warning_files, make_annotated_image, write_detection_dataset, write_file
from vcjax.data.sources.registry import open_dataset


def write_voc_without_train_list(root):
    """Write the images 000 to 003, which are in no list, and 100 and 101, which are in `val.txt`."""
    write_detection_dataset(root, "voc", 4, 2)
    (root / "ImageSets" / "Main" / "train.txt").unlink()


def test_split_lists_without_train_list_assign_unlisted_images_to_train(tmp_path):
    write_voc_without_train_list(tmp_path)
    assert [record.split for record in open_dataset(tmp_path).records] == ["train"] * 4 + ["val"] * 2


def test_split_lists_with_trainval_assign_only_listed_images(tmp_path):
    write_voc_without_train_list(tmp_path)
    trainval_list = "\ufeff000\r\n\r\nJPEGImages/001.png\r\n100\r\n101\r\n777\r\n"
    write_file(tmp_path / "ImageSets" / "Main" / "trainval.txt", trainval_list)
    write_file(tmp_path / "ImageSets" / "Main" / "test.txt", "002")
    # The files of the segmentation challenge must be ignored.
    write_file(tmp_path / "ImageSets" / "Segmentation" / "val.txt", "000")
    write_file(tmp_path / "SegmentationClass" / "000.png", make_annotated_image(1)[0])
    dataset = open_dataset(tmp_path)
    assert [record.split for record in dataset.records] == ["train", "train", "test", "val", "val"]
    assert "777" in format_warning_files(dataset)
    assert "003.png" in format_warning_files(dataset)
