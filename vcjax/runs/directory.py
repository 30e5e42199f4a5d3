"""The run directory. It is self-contained and relocatable, and contains no pickles or code."""

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import pydantic

from vcjax.config.base import Settings
from vcjax.config.schema import Config
from vcjax.data.duplicates import Signatures
from vcjax.data.records import Box, Record
from vcjax.errors import VcjaxError, format_truncated_list
from vcjax.files import PathLike, expand_home, read_json, replace_file_atomically, write_json
from vcjax.preprocessing import Preprocessing

FORMAT_VERSION = 1


class DataInfo(Settings):
    """The dataset that a run was trained on."""

    source: str
    """The dataset's path or name."""
    layout: str
    """The name of the dataset's format."""
    fingerprint: str
    """A digest of the images and labels, which must match when the run resumes."""
    unreadable: list[str]
    """The names of the images that could not be decoded."""


class RunInfo(Settings):
    """The content of `run.json`."""

    format_version: int = FORMAT_VERSION
    vcjax_version: str
    config: Config
    classes: list[str]
    preprocessing: Preprocessing
    initial_weights: str | None
    """A description of the initial weights, or None for random initialization."""
    data: DataInfo
    derived_model_args: dict[str, int] = pydantic.Field(default_factory=dict)
    """Model attributes that are derived from the dataset, such as a detector's `max_detections`."""


class SplitEntry(NamedTuple):
    """One image in `split.json`. The field order is part of the stored format."""

    name: str
    label: int
    digest: str
    camera: str | None = None
    evaluation_sets: tuple[str, ...] = ()
    boxes: tuple[Box, ...] = ()

    def restore_record(self, record: Record) -> Record:
        """Return a copy of `record` with the annotations that it had when the split was saved."""
        boxes = tuple(Box(*box) for box in self.boxes)
        return dataclasses.replace(
            record, label=self.label, camera=self.camera, evaluation_sets=tuple(self.evaluation_sets), boxes=boxes
        )

    def to_json_row(self) -> tuple[object, ...]:
        """Return the fields to store, which omit the empty optional fields at the end."""
        if self.boxes:
            return tuple(self)
        return self[:5] if self.camera or self.evaluation_sets else self[:3]


SavedSplit = dict[str, list[SplitEntry]]
"""The content of `split.json`: the images of each split, by split name."""


def format_split_sizes(split: SavedSplit) -> str:
    """Format the image counts of the non-empty splits, such as "27 train, 9 val"."""
    return ", ".join(f"{len(entries):,} {name}" for name, entries in split.items() if entries)


class RunDirectory:
    """The paths and the metadata files of a run.

    Args:
        path: The directory, which need not exist.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = expand_home(path)
        self.metrics_path = self.path / "metrics.jsonl"
        self.tensorboard_directory = self.path / "tensorboard"
        self.figures_directory = self.path / "figures"
        self.report_path = self.path / "report.html"
        self.results_path = self.path / "results.json"
        self._info_path = self.path / "run.json"
        self._split_path = self.path / "split.json"
        self._inherited_path = self.path / "inherited.json"
        self._thumbnails_path = self.path / "thumbnails.npz"
        self._lock_path = self.path / ".lock"

    def get_checkpoint_directory(self, checkpoint: str) -> Path:
        """Return the directory of `checkpoint`, which is `last` or `best`."""
        return self.path / "checkpoints" / checkpoint

    def get_stage_directory(self, method: str) -> "RunDirectory":
        """Return the nested run that pre-fine-tunes one of this run's backbones with `method`, `mae` or `moby`."""
        return RunDirectory(self.path / "prefinetune" / method)

    def exists(self) -> bool:
        """Return whether the directory contains `run.json`."""
        return self._info_path.is_file()

    def has_split(self) -> bool:
        """Return whether the directory contains `split.json`."""
        return self._split_path.is_file()

    def has_thumbnails(self) -> bool:
        """Return whether the directory contains the thumbnails for near-duplicate detection."""
        return self._thumbnails_path.is_file()

    @contextlib.contextmanager
    def lock_for_training(self, config: Config) -> Iterator[None]:
        """Create the directory if necessary, and hold an exclusive lock on it.

        Args:
            config: The config to train with.

        Raises:
            VcjaxError: If another process holds the lock, or unless the path is new, an empty directory or a run whose
                config equals `config`.
        """
        if self.path.exists() and not self.exists():
            self._check_is_empty()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self._lock_path).acquire(blocking=False)
        except filelock.Timeout:
            raise VcjaxError(f"Another process is training in {self.path}.") from None
        with lock:
            if self.exists() and (differences := self.read_info().config.format_differences(config)):
                raise VcjaxError(
                    f"{self.path} contains a run with a different config: {format_truncated_list(differences)}. "
                    "Choose another --out, or repeat the original command to resume."
                )
            yield

    def _check_is_empty(self) -> None:
        if not self.path.is_dir():
            raise VcjaxError(f"{self.path} is a file. Choose another --out.")
        # Hidden files are allowed: a process that is killed before it writes run.json leaves some behind.
        if names := sorted(path.name for path in self.path.iterdir() if not path.name.startswith(".")):
            raise VcjaxError(
                f"{self.path} is not a run directory and is not empty: it contains {format_truncated_list(names)}. "
                "Choose another --out."
            )

    def create(self, info: RunInfo, split: SavedSplit, signatures: Mapping[str, Signatures] | None = None) -> None:
        """Write the run's metadata files, unless an earlier attempt has written them.

        Args:
            info: The content of `run.json`.
            split: The content of `split.json`.
            signatures: The image signatures of the `train` and `val` splits, and under `inherited` those of the images
                that the initial weights were trained on.
        """
        if not self.exists():
            write_json(self._info_path, info.model_dump())
        if not self.has_split():
            if signatures:
                self._write_signatures(signatures)
            rows = {name: [entry.to_json_row() for entry in entries] for name, entries in split.items()}
            write_json(self._split_path, rows, indent=None)

    def _write_signatures(self, signatures: Mapping[str, Signatures]) -> None:
        if inherited_digests := signatures["inherited"].digests:  # the splits' digests are in split.json
            write_json(self._inherited_path, inherited_digests, indent=None)
        thumbnails: dict[str, Any] = {name: signatures[name].thumbnails for name in signatures}
        with replace_file_atomically(self._thumbnails_path) as path, path.open("wb") as file:
            np.savez(file, **thumbnails)

    def discard_if_untrained(self) -> None:
        """Delete the run's files if it has no checkpoint or stage, so that another config can use the directory."""
        if any(self.path.glob("checkpoints/*/[0-9]*")) or (self.path / "prefinetune").exists():
            return
        for directory in (self.path / "checkpoints", self.tensorboard_directory):
            shutil.rmtree(directory, ignore_errors=True)
        for path in (self.metrics_path, self._split_path, self._inherited_path, self._thumbnails_path, self._info_path):
            path.unlink(missing_ok=True)

    def get_seen_splits(self, checkpoint: str) -> tuple[str, ...]:
        """Return the names of the splits that influenced a checkpoint.

        Args:
            checkpoint: `last` or `best`.

        Returns:
            `train`, and also `val` if it selected the checkpoint or controlled early stopping.
        """
        return ("train", "val") if checkpoint == "best" or self.read_info().config.patience else ("train",)

    def read_seen_signatures(self, checkpoint: str) -> Signatures:
        """Read the signatures of all images that influenced a checkpoint, to detect data leakage.

        Args:
            checkpoint: `last` or `best`.

        Returns:
            The signatures from this run, its pre-fine-tuning stages and the runs that it was initialized from.
        """
        methods = self.read_info().config.prefinetune.methods
        signatures = self._read_signatures((*self.get_seen_splits(checkpoint), "inherited"))
        for stage in map(self.get_stage_directory, methods):
            if stage.has_split():
                signatures += stage._read_signatures(("train",))
        return Signatures.concatenate(signatures)

    def _read_signatures(self, names: tuple[str, ...]) -> list[Signatures]:
        digests = {name: [entry.digest for entry in entries] for name, entries in self.read_split().items()}
        digests["inherited"] = read_json(self._inherited_path) if self._inherited_path.exists() else []
        if not self.has_thumbnails():  # the file is optional in run format 1
            return [Signatures.from_digests(digests[name]) for name in names]
        with np.load(self._thumbnails_path) as thumbnails:
            return [Signatures(digests[name], thumbnails[name]) for name in names]

    def read_info(self) -> RunInfo:
        """Read `run.json`.

        Returns:
            The validated content.

        Raises:
            VcjaxError: If the file is missing or invalid, or if its format version is newer than `FORMAT_VERSION`.
        """
        if not self.exists():
            raise VcjaxError(f"{self.path} is not a run directory: it has no run.json.")
        content = read_json(self._info_path)
        version = content.get("format_version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise VcjaxError(f"{self.path} is in run format {version}, from a newer vcjax. Upgrade to open it.")
        try:
            return RunInfo.model_validate(content)
        except pydantic.ValidationError as error:
            details = error.errors()[0]
            key = ".".join(map(str, details["loc"]))
            raise VcjaxError(f"{self._info_path} does not describe a run ({key}: {details['msg']}).") from None

    def read_split(self) -> SavedSplit:
        """Read `split.json`."""
        return {name: [SplitEntry(*row) for row in rows] for name, rows in read_json(self._split_path).items()}
