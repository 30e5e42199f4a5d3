import os

import numpy as np
import pytest

from vcjax.runs.checkpoints import CheckpointStore

DIRECTORY_NAMES = ["gate [v2]", "a*", "**", "a?", "{a,b}", "闸口 é", "logs:", "a\\b", "100%", os.fsdecode(b"caf\xe9")]


@pytest.mark.parametrize("name", DIRECTORY_NAMES, ids=ascii)
def test_checkpoint_store_special_characters_in_path_restores_latest(tmp_path, name):
    directory = tmp_path / name / "last"
    store = CheckpointStore(directory, writable=True)
    for step in (1, 2):
        store.save(step, variables={"kernel": np.arange(3.0) + step})
    store.close()
    actual = CheckpointStore(directory).restore("variables", {"kernel": np.zeros(3)})
    np.testing.assert_array_equal(actual["kernel"], [2, 3, 4])
    assert [path.name for path in directory.iterdir()] == ["2"]
