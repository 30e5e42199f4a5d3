"""Identifying the images that a run's weights were trained or selected on."""

from vcjax.console import get_logger
from vcjax.data.cache import METADATA_ONLY_PREPROCESSING, DecodedImages
from vcjax.data.dataset import DecodedDataset
from vcjax.data.duplicates import Signatures
from vcjax.data.sources.registry import open_dataset
from vcjax.errors import VcjaxError
from vcjax.runs.directory import RunDirectory
from vcjax.tasks.registry import get_task_class

logger = get_logger(__name__)


def load_seen_signatures(run_directory: RunDirectory, checkpoint: str) -> Signatures:
    """Load the signatures of the images that a checkpoint was trained or selected on.

    Args:
        run_directory: The run. If it has no `thumbnails.npz`, the thumbnails are computed from those images of its
            data that are unchanged.
        checkpoint: `last` or `best`.

    Returns:
        The signatures, for duplicate detection.
    """
    stored_signatures = run_directory.read_seen_signatures(checkpoint)
    if run_directory.has_thumbnails():
        return stored_signatures
    info, digests = run_directory.read_info(), set(stored_signatures.digests)
    entries = (entry for entries in run_directory.read_split().values() for entry in entries)
    names = {entry.name for entry in entries if entry.digest in digests}
    try:
        dataset = open_dataset(info.data.source).select_annotations(get_task_class(info.config.task).uses_boxes)
        records = [record for record in dataset.records if record.name in names]
    except VcjaxError:
        records = []
    if not records:
        logger.warning(
            f"{run_directory.path} has no thumbnails.npz, and its images are not in {info.data.source}, so only exact "
            "duplicates of them are recognized."
        )
        return stored_signatures
    decoded = DecodedImages(records, METADATA_ONLY_PREPROCESSING, info.config.runtime.cache_gb)
    examples = DecodedDataset.from_readable(records, decoded)
    unchanged = examples.select(index for index, digest in enumerate(examples.digests) if digest in digests)
    # For a repeated digest, the first entry is used.
    return Signatures.concatenate([unchanged.read_signatures(), stored_signatures])
