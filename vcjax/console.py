"""Logging and progress bars. Both write to standard error, so that standard output carries only results."""

import contextlib
import datetime
import logging
import time
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_LOG_INTERVAL_SECONDS = 15


class _ConsoleHandler(logging.Handler):
    """Prints each message as plain text, above any live progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        _console.print(self.format(record))


def get_logger(name: str) -> logging.Logger:
    """Return the logger for the module `name`.

    The first call for a package gives its top-level logger a handler for standard error and the level `INFO`, and
    disables propagation. A logger that the application has already given a handler or a level keeps them.
    """
    package_logger = logging.getLogger(name.partition(".")[0])
    if not package_logger.handlers:
        package_logger.addHandler(_ConsoleHandler())
        package_logger.propagate = False
    if package_logger.level == logging.NOTSET:
        package_logger.setLevel(logging.INFO)
    return logging.getLogger(name)


logger = get_logger(__name__)


class ProgressBar:
    """Shows the throughput and the remaining time: live on a terminal, and otherwise as periodic log lines.

    Attributes:
        label: The text before the bar. It may be changed.
    """

    def __init__(self, display: Progress, label: str, total: int, completed: int) -> None:
        self.label = label
        self._display, self._total, self._completed = display, total, completed
        self._task_id = display.add_task(label, total=total, completed=completed, status="")
        self._start: tuple[float, int] | None = None
        self._last_log_time = time.monotonic()

    def advance(self, image_count: int, note: str = "") -> None:
        """Count `image_count` more images as completed, and append `note` to the status."""
        self._completed += image_count
        now = time.monotonic()
        if self._start is None:  # throughput is measured from the first update, which excludes compilation
            self._start, self._last_log_time = (now, self._completed), now
            return
        start_time, start_count = self._start
        throughput = (self._completed - start_count) / max(now - start_time, 1e-9)
        remaining = datetime.timedelta(seconds=round((self._total - self._completed) / throughput))
        status = f"{self._completed / self._total:.0%}, {throughput:,.1f} images/s, {remaining} left"
        if note:
            status += f", {note}"
        self._display.update(self._task_id, description=self.label, completed=self._completed, status=status)
        if not _console.is_terminal and now - self._last_log_time > _LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            logger.info(f"{self.label}: {status}")


@contextlib.contextmanager
def show_progress(label: str, total: int, completed: int = 0) -> Iterator[ProgressBar]:
    """Show a progress bar, unless the `vcjax` logger's level is above `INFO`.

    Args:
        label: The text before the bar.
        total: The number of images.
        completed: The number of images that were completed earlier, as in a resumed run.

    Yields:
        The bar.
    """
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[status]}", markup=False),
        console=_console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not (_console.is_terminal and logger.isEnabledFor(logging.INFO)),
    ) as display:
        yield ProgressBar(display, label, total, completed)
