"""Deferred handling of SIGINT and SIGTERM, so that training can save a checkpoint before it exits."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class TrainingInterrupted(KeyboardInterrupt):
    """Raised after a signal has stopped training and the checkpoint has been saved.

    Attributes:
        signal: The signal number.
    """

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal = signal_number


class StopRequest:
    """A flag that a signal handler sets and the training loop polls.

    Attributes:
        signal: The number of the received signal, or 0 if there was none.
    """

    signal = 0


@contextlib.contextmanager
def defer_stop_signals() -> Iterator[StopRequest]:
    """Record the first SIGINT or SIGTERM instead of handling it. A second signal goes to the previous handler.

    Ignored signals stay ignored. Outside the main thread, which alone receives signals, no handler is installed.

    Yields:
        The request that records the signal.
    """
    request = StopRequest()
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in _STOP_SIGNALS:
            if (handler := signal.getsignal(signal_number)) not in (None, signal.SIG_IGN):
                previous_handlers[signal_number] = handler

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def record_signal(signal_number: int, _: object) -> None:
        request.signal = signal_number
        restore_handlers()

    for signal_number in previous_handlers:
        signal.signal(signal_number, record_signal)
    try:
        yield request
    finally:
        restore_handlers()
