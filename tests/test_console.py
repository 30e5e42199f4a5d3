"""Tests for logging and progress bars."""

import logging
import logging.handlers

import pytest

import vcjax
from tests.fixtures.run_directories import STORED_RUNS
from vcjax import console


@pytest.fixture
def package_logger():
    """The `vcjax` logger. Its level and handlers are restored after the test."""
    logger = logging.getLogger("vcjax")
    level, handlers = logger.level, list(logger.handlers)
    yield logger
    logger.setLevel(level)
    logger.handlers[:] = handlers


def create_predictor():
    """Call a public function that logs the devices."""
    vcjax.load_run(STORED_RUNS["classify"]).create_predictor()


def test_logging_default_prints_to_stderr_only(capsys):
    create_predictor()
    output = capsys.readouterr()
    assert output.err.startswith("Devices: ")
    assert output.out == ""


def test_logging_warning_level_silences_info_messages(package_logger, capsys):
    package_logger.setLevel(logging.WARNING)
    create_predictor()
    assert "Devices" not in capsys.readouterr().err


def test_logging_added_handler_receives_records(package_logger):
    handler = logging.handlers.BufferingHandler(capacity=100)
    package_logger.addHandler(handler)
    create_predictor()
    record = handler.buffer[0]
    assert (record.name, record.levelno) == ("vcjax.train.runtime", logging.INFO)
    assert record.getMessage().startswith("Devices: ")


def test_get_logger_configured_package_logger_keeps_its_level_and_handlers(package_logger, capsys):
    handler = logging.handlers.BufferingHandler(capacity=100)
    package_logger.handlers[:] = [handler]
    package_logger.setLevel(logging.WARNING)
    logger = console.get_logger("vcjax.new_module")
    logger.info("below the level")
    logger.warning("at the level")
    assert [record.getMessage() for record in handler.buffer] == ["at the level"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("level", "expected"), [(logging.INFO, "Epoch 1/2: 20%, 5.0 images/s, 0:02:40 left\n"), (logging.WARNING, "")]
)
def test_show_progress_slow_first_batch_is_excluded_from_logged_throughput(
    package_logger, monkeypatch, capsys, level, expected
):
    package_logger.setLevel(level)
    monkeypatch.setattr(console.time, "monotonic", lambda: 0.0)
    with console.show_progress("Epoch 1/2", 1000) as progress_bar:
        monkeypatch.setattr(console.time, "monotonic", lambda: 500.0)
        progress_bar.advance(100)
        monkeypatch.setattr(console.time, "monotonic", lambda: 520.0)
        progress_bar.advance(100)
    assert capsys.readouterr().err == expected
