"""A run's metrics log, in JSON Lines and TensorBoard formats."""

import json
import time
from pathlib import Path
from typing import Any

from vcjax.files import fsync_file, open_atomic

LogEntry = dict[str, Any]
"""The keys `kind` (`train`, `val` or `speed`), `step` and `epoch`, and scalar metrics by name."""

_METADATA_KEYS = ("step", "epoch", "kind")


def read_entries(path: Path) -> list[LogEntry]:
    """Read a metrics log.

    Args:
        path: The JSON Lines file.

    Returns:
        The entries, or an empty list if `path` does not exist. A partial last line, which a killed run may have left,
        is ignored.
    """
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class MetricsLog:
    """Appends entries to a JSON Lines file and to a TensorBoard event file.

    Args:
        path: The JSON Lines file.
        tensorboard_directory: The directory of the event file, which is rebuilt from `path`.
        step: The step at which training starts or resumes. Entries of later steps are deleted, because those steps run
            again.
    """

    def __init__(self, path: Path, tensorboard_directory: Path, step: int) -> None:
        # tensorboardX is imported lazily, because it imports PyTorch if that is installed.
        from tensorboardX.event_file_writer import EventsWriter

        entries = [entry for entry in read_entries(path) if entry["step"] <= step]
        with open_atomic(path) as file:
            file.writelines(json.dumps(entry) + "\n" for entry in entries)
        for event_file in tensorboard_directory.glob("events.out.tfevents.*"):
            event_file.unlink()
        self._file = path.open("a", encoding="utf-8")
        tensorboard_directory.mkdir(exist_ok=True)
        # `SummaryWriter` is unsuitable: its thread exits on a full disk, and the next write then blocks forever.
        self._event_writer = EventsWriter(str(tensorboard_directory.resolve() / "events"))
        for entry in entries:
            self._write_events(entry)

    def write(self, entry: LogEntry) -> None:
        """Append `entry` to both files, and flush them."""
        self._file.write(json.dumps(entry) + "\n")
        self._file.flush()
        self._write_events(entry)

    def sync(self) -> None:
        """Force the JSON Lines file to disk."""
        fsync_file(self._file)

    def close(self) -> None:
        """Close both files."""
        self._file.close()
        self._event_writer.close()

    def _write_events(self, entry: LogEntry) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        for name, value in entry.items():
            if name not in _METADATA_KEYS:
                summary = scalar(f"{entry['kind']}/{name}", value)
                self._event_writer.write_event(Event(wall_time=time.time(), step=entry["step"], summary=summary))
        self._event_writer.flush()
