import pytest

from vcjax.train.eta import format_eta


@pytest.mark.parametrize(
    ("seconds", "expected"), [(9, "under a minute"), (400, "about 7 minutes"), (9000, "about 2 hours")]
)
def test_format_eta_uses_largest_unit(seconds, expected):
    assert format_eta(seconds) == expected
