import struct

import numpy as np
from tensorboardX.proto.event_pb2 import Event

from tests.helpers import read_logged_metric


def read_tensorboard_scalars(run_directory, tag):
    (path,) = (run_directory / "tensorboard").iterdir()
    data, scalars = path.read_bytes(), []
    while data:  # a record is an 8-byte length, a 4-byte checksum, the event and another 4-byte checksum
        (length,) = struct.unpack("<Q", data[:8])
        event = Event.FromString(data[12 : 12 + length])
        scalars += [value.simple_value for value in event.summary.value if value.tag == tag]
        data = data[16 + length :]
    return scalars


def test_metrics_log_tensorboard_events_match_json_lines(trained_run):
    actual = read_tensorboard_scalars(trained_run, "train/loss")
    np.testing.assert_allclose(actual, read_logged_metric(trained_run, "train", "loss"), rtol=1e-6)
