"""The catalog of public datasets that can be opened by name, and the download of those with open access."""

import dataclasses
from pathlib import Path

from vcjax.console import get_logger
from vcjax.data.cache_directory import DEFAULT_LIMIT_BYTES, CacheDirectory
from vcjax.errors import VcjaxError

logger = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class CatalogEntry:
    """The metadata of a public dataset.

    Attributes:
        attribution: The dataset's name, authors and year.
        homepage: The URL of its official page.
        expected_files: A description of the files in its directory, for error messages.
        downloads: The SHA-256 digest of each file to download, by URL. Empty if it must be downloaded manually.
    """

    attribution: str
    homepage: str
    expected_files: str
    downloads: dict[str, str] = dataclasses.field(default_factory=dict)


_FLOWERS_URL = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/"

CATALOG = {
    "bit_vehicle": CatalogEntry(
        "BIT-Vehicle, by Dong, Wu, Pei and Jia (2015)",
        "http://iitlab.bit.edu.cn/mcislab/vehicledb/",
        "VehicleInfo.mat and the frames vehicle_0000001.jpg to vehicle_0009850.jpg",
    ),
    "caltech101": CatalogEntry(
        "Caltech-101, by Fei-Fei, Fergus and Perona (2004)",
        "https://data.caltech.edu/records/mzrjq-6wc02",
        "101_ObjectCategories, as a directory or a .tar.gz",
        {
            "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip": (
                "331234750fc7f77520e50d9565e8b6907b03565e30320da1401130db08c61f91"
            )
        },
    ),
    "cifar10": CatalogEntry(
        "CIFAR-10, by Krizhevsky, Nair and Hinton (2009)",
        "https://www.cs.toronto.edu/~kriz/cifar.html",
        "data_batch_1.bin to data_batch_5.bin and test_batch.bin",
        {
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz": (
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            )
        },
    ),
    "flowers102": CatalogEntry(
        "Oxford Flowers-102, by Nilsback and Zisserman (2008)",
        _FLOWERS_URL,
        "imagelabels.mat, setid.mat, and jpg/ or 102flowers.tgz",
        {
            f"{_FLOWERS_URL}102flowers.tgz": "2d01ecc807db462958cfe3d92f57a8c252b4abd240eb955770201e45f783b246",
            f"{_FLOWERS_URL}imagelabels.mat": "4903e94206bac23bf772aadf06451916df56b58fc483a62db32a97b82656651d",
            f"{_FLOWERS_URL}setid.mat": "46b8678f91fd95d3c8f4feab80d271a6c834a1dd896fe29fd3e6ad9ce5c8dccd",
        },
    ),
    "mio_tcd": CatalogEntry(
        "MIO-TCD classification, by Luo et al. (2018)",
        "https://tcd.miovision.com",
        "train/CLASS/image.jpg",
    ),
    "stanford_cars": CatalogEntry(
        "Stanford Cars, by Krause, Stark, Deng and Fei-Fei (2013)",
        "https://ai.stanford.edu/~jkrause/cars/car_dataset.html",
        "cars_train, cars_test, devkit and cars_test_annos_withlabels.mat, or car_ims and cars_annos.mat",
    ),
    "vehicleid": CatalogEntry(
        "PKU VehicleID, by Liu, Tian, Wang, Pang and Huang (2016)",
        "https://pkuml.org/resources/pku-vehicleid.html",
        "image and train_test_split",
    ),
    "veri776": CatalogEntry(
        "VeRi-776, by Liu, Liu, Mei and Ma (2016)",
        "https://vehiclereid.github.io/VeRi/",
        "image_train, image_query and image_test",
    ),
}
_CACHE = CacheDirectory("downloads", "|".join(CATALOG))


def download_dataset(name: str) -> Path:
    """Download a dataset into the cache, unless it is already there.

    Args:
        name: A key of `CATALOG`.

    Returns:
        The downloaded archive or, if the dataset has several files, their directory.

    Raises:
        VcjaxError: If the dataset must be downloaded manually, a download fails, or a checksum does not match.
    """
    import pooch  # Slow to import.

    entry = CATALOG[name]
    hint = f"Download it from {entry.homepage} or a mirror, and pass the directory with {entry.expected_files}."
    if not entry.downloads:
        raise VcjaxError(f"{entry.attribution}, cannot be downloaded by vcjax. {hint}")
    logger.info(f"{entry.attribution}: {entry.homepage}")
    lease = _CACHE.acquire_until_exit(name)
    with lease.lock_entry():
        for incomplete_download in lease.path.glob("tmp????????"):  # Left by pooch in a killed process.
            incomplete_download.unlink()
        for url, sha256 in entry.downloads.items():
            path = lease.path / url.rpartition("/")[2]
            try:
                pooch.retrieve(url, f"sha256:{sha256}", path.name, lease.path, progressbar=True)
            except ValueError as error:
                raise VcjaxError(f"{url} does not have the expected checksum and was discarded. {hint}") from error
            except OSError as error:
                raise VcjaxError(f"Cannot download {url} ({error}). {hint}") from error
    _CACHE.evict(DEFAULT_LIMIT_BYTES)
    return path if len(entry.downloads) == 1 else lease.path
