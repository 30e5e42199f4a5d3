"""Random initialization of variables."""

import numpy as np

import vcjax
from vcjax.models.variables import init_variables


def test_init_variables_depends_only_on_seed():
    model = vcjax.create_model("cnn", widths=(4,), num_classes=3, image_size=8)
    first, same_seed, other_seed = (init_variables(model, seed)["params"]["head"]["kernel"] for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, same_seed)
    assert not np.array_equal(first, other_seed)
