"""Reader for BIT-Vehicle: frames in the same directory as `VehicleInfo.mat`."""

from pathlib import Path

from vcjax.data.decode import ImageFile
from vcjax.data.listing import list_images
from vcjax.data.readers.annotations import open_matlab_file, report_missing_images, to_struct_list
from vcjax.data.records import Dataset, Record

_ANNOTATION_FILE = "VehicleInfo.mat"
_CLASSES = ("Bus", "Microbus", "Minivan", "SUV", "Sedan", "Truck")


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains `VehicleInfo.mat`."""
    return (directory / _ANNOTATION_FILE).is_file()


def read_dataset(directory: Path) -> Dataset:
    """Read BIT-Vehicle as a classification dataset.

    Args:
        directory: The directory with the frames and `VehicleInfo.mat`.

    Returns:
        One record per vehicle, cropped to its bounding box. The record's `group` is the frame's name.

    Raises:
        VcjaxError: If the annotation file is corrupt, or none of its frames exists.
    """
    paths_by_name = {path.name.lower(): path for path in list_images(directory)}
    records = []
    with open_matlab_file(directory / _ANNOTATION_FILE) as variables:
        frames = to_struct_list(variables["VehicleInfo"])
        present_frames = [frame for frame in frames if frame["name"].lower() in paths_by_name]
        report_missing_images(len(present_frames), len(frames), directory, "vehicle_0000001.jpg")
        for frame in present_frames:
            name = frame["name"]
            for index, vehicle in enumerate(to_struct_list(frame["vehicles"])):
                left, top, right, bottom = (int(vehicle[field]) for field in ("left", "top", "right", "bottom"))
                # MATLAB coordinates are 1-based and inclusive.
                crop = ImageFile(paths_by_name[name.lower()], (left - 1, top - 1, right, bottom))
                records.append(Record(f"{name}#{index}", crop, _CLASSES.index(vehicle["category"]), group=name))
    return Dataset("bit_vehicle", records, _CLASSES)
