"""Identity-disjoint dataset splits and query/gallery splits for re-identification."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vcjax.config.data import DataConfig
from vcjax.data.duplicates import Signatures
from vcjax.data.records import GALLERY, QUERY, Record
from vcjax.data.splits import Split, split_records
from vcjax.errors import VcjaxError, format_truncated_list

GALLERY_SAMPLE_COUNT = 10


class QueryGallerySplit(NamedTuple):
    """The queries and the gallery of one retrieval evaluation.

    Attributes:
        queries: The record indices of the queries.
        gallery: The record indices of the gallery.
        cameras: The camera id of every record, or None. An image from a query's camera does not count as a match.
    """

    queries: np.ndarray
    gallery: np.ndarray
    cameras: np.ndarray | None


def split_identities(records: Sequence[Record], signatures: Signatures, config: DataConfig) -> Split:
    """Split records so that each identity is in one split, and validate the result before training starts.

    Args:
        records: The records, with identity labels.
        signatures: The signatures of their images.
        config: Selects the official splits or a random split.

    Returns:
        The sorted indices in each of train, val and test.

    Raises:
        VcjaxError: If an identity is in both the official train split and a held-out one, if the train split cannot
            form a triplet, or if no query of a held-out split has a match.
    """
    if config.split == "official":
        _check_disjoint_identities(records)
    split = split_records(records, signatures, config, by_identity=True)
    image_counts = collections.Counter(records[index].label for index in split["train"])
    if len(image_counts) < 2 or max(image_counts.values()) < 2:
        raise VcjaxError(
            "Training requires at least two identities, including one with two images; the train split has "
            f"{len(image_counts):,} identities in {len(split['train']):,} images."
        )
    for name in ("val", "test"):
        if split[name]:
            digests = [signatures.digests[index] for index in split[name]]
            build_query_gallery_splits([records[index] for index in split[name]], digests, name)
    return split


def _check_disjoint_identities(records: Sequence[Record]) -> None:
    """Raise an error if an identity is in both the official train split and a held-out split."""
    train_identities = {record.identity for record in records if record.split == "train"}
    held_out_identities = {record.identity for record in records if record.split in ("val", "test")}
    overlap = sorted(map(str, train_identities & held_out_identities))
    if overlap:
        raise VcjaxError(
            f"These identities are in the train split and also in a held-out one: {format_truncated_list(overlap)}. "
            "If they are different vehicles, give them different names. "
            "Otherwise move them to one split, or pass --config.data.split=random."
        )


def build_query_gallery_splits(
    records: Sequence[Record], digests: Sequence[str], split: str = "evaluated"
) -> dict[str, list[QueryGallerySplit]]:
    """Divide the records of a held-out split into queries and galleries.

    Each of VehicleID's test lists gets `GALLERY_SAMPLE_COUNT` random galleries with one image per identity. Other data
    uses its query and gallery sets or, if it lacks either, all images as both.

    Args:
        records: The records of one split, with identity labels.
        digests: The content digest of each record's image.
        split: The split's name in error messages.

    Returns:
        For each test list, smallest first, the splits whose metrics are averaged. The keys are the names of VehicleID's
        lists, or the empty string for other data.

    Raises:
        VcjaxError: If no query of a test list has a match in its gallery.
    """
    indices_by_set = collections.defaultdict(list)
    for index, record in enumerate(records):
        for name in record.evaluation_sets or (GALLERY,):
            indices_by_set[name].append(index)
    labels = np.array([record.label for record in records])
    numbered_sets = sorted(indices_by_set.keys() - {QUERY, GALLERY}, key=int)
    splits_by_set = {
        name: [_sample_gallery(np.array(indices_by_set[name]), labels, seed) for seed in range(GALLERY_SAMPLE_COUNT)]
        for name in numbered_sets
    }
    if not numbered_sets:
        # Without a camera id, the digest acts as one, so that a query matches neither itself nor an exact duplicate.
        cameras = [record.camera or digest for record, digest in zip(records, digests, strict=True)]
        camera_ids = np.unique(cameras, return_inverse=True)[1]
        queries, gallery = indices_by_set[QUERY], indices_by_set[GALLERY]
        if not (queries and gallery):
            queries = gallery = list(range(len(records)))
        splits_by_set[""] = [QueryGallerySplit(np.array(queries), np.array(gallery), camera_ids)]
    if not all(_has_any_match(splits[0], labels) for splits in splits_by_set.values()):
        scope = "from another camera" if any(record.camera for record in records) else "among the other images"
        raise VcjaxError(
            f"No query of the {split} split ({len(records):,} images of {len(set(labels)):,} identities) has a match "
            f"{scope}, so it cannot be evaluated."
        )
    return splits_by_set


def _sample_gallery(indices: np.ndarray, labels: np.ndarray, seed: int) -> QueryGallerySplit:
    """Sample one of `indices` per identity as the gallery, and use the others as queries."""
    shuffled = np.random.default_rng(seed).permutation(indices)
    gallery = shuffled[np.unique(labels[shuffled], return_index=True)[1]]
    return QueryGallerySplit(np.setdiff1d(indices, gallery), gallery, None)


def _has_any_match(split: QueryGallerySplit, labels: np.ndarray) -> bool:
    """Return whether any query has a gallery image of its identity from another camera."""
    cameras = np.arange(len(labels)) if split.cameras is None else split.cameras
    cameras_by_identity = collections.defaultdict(set)
    for index in split.gallery:
        cameras_by_identity[labels[index]].add(cameras[index])
    return any(cameras_by_identity[labels[index]] - {cameras[index]} for index in split.queries)
